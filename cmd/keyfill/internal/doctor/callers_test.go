package doctor

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"
)

func followCallers(p *patient) {
	p.shows(callers, Finding, "APIService v1.admission.keyfill.io is not available", "Terminating", "fix: correct any finding about the Service")
	p.kubectl("delete", "apiservice", "v1.admission.keyfill.io")
	p.shows(callers, Finding, "there is no APIService v1.admission.keyfill.io", "fix: apply the chart again")
	p.shows(service, NotChecked, "APIService")

	p.applyChart(release, "webhook.callers=any", "networkPolicy.enabled=true")
	p.shows(callers, Finding, "answers anyone", "fix: upgrade the chart with webhook.callers=aggregated")
	p.shows(callers, Finding, "is not available", "kubectl delete apiservice")
	p.applyChart(release, "webhook.callers=any", "networkPolicy.enabled=true", "networkPolicy.webhookFrom[0].ipBlock.cidr=192.0.2.0/28")
	p.shows(callers, OK, "a NetworkPolicy limits")
	p.applyChart(release, "webhook.clientCA=pem", "webhook.clientName=api-server")
	p.shows(callers, OK, "client certificate")
	p.applyChart(release, "certs.mode=cert-manager")
}

func TestWhichNetworkPoliciesLimitTheWebhookPort(t *testing.T) {
	pod := corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "webhook", ContainerPort: 9443}}}}}}
	const some = "from: [{ipBlock: {cidr: 192.0.2.0/28}}]"
	for specs, want := range map[string]bool{
		"[]":                        false,
		"[{policyTypes: [Egress]}]": false,
		"[{policyTypes: [Ingress], podSelector: {matchLabels: {app: other}}}]":                             false,
		"[{policyTypes: [Ingress], ingress: [{" + some + "}, {ports: [{port: 8080}]}]}]":                   true,
		"[{policyTypes: [Ingress], ingress: [{" + some + "}]}, {policyTypes: [Ingress], ingress: [{}]}]":   false,
		"[{policyTypes: [Ingress], ingress: [{ports: [{port: webhook}]}]}]":                                false,
		"[{policyTypes: [Ingress], ingress: [{ports: [{port: 9000, endPort: 9999}]}]}]":                    false,
		"[{policyTypes: [Ingress], ingress: [{from: [{namespaceSelector: {}}]}]}]":                         false,
		"[{policyTypes: [Ingress], ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0}}]}]}]":                    false,
		"[{policyTypes: [Ingress], ingress: [{from: [{namespaceSelector: {matchLabels: {a: agents}}}]}]}]": true,
	} {
		var parsed []networkingv1.NetworkPolicySpec
		if err := yaml.UnmarshalStrict([]byte(specs), &parsed); err != nil {
			t.Fatal(err)
		}
		var policies []networkingv1.NetworkPolicy
		for _, spec := range parsed {
			policies = append(policies, networkingv1.NetworkPolicy{Spec: spec})
		}
		if got := limitWebhookPort(policies, pod); got != want {
			t.Errorf("%s: got %v, want %v", specs, got, want)
		}
	}
}
