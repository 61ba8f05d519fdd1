package doctor

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	"k8s.io/utils/ptr"

	"github.com/keyfill/keyfill/internal/aggregation"
)

const (
	apiServiceID  = "APIService " + aggregation.APIService
	answersAnyone = "keyfill answers anyone who can reach its webhook port, and they can read whatever the rules grant"
)

func (d *doctor) checkCallers(ctx context.Context) []Result {
	in := d.installation
	switch {
	case in.target() == nil:
		return append(lacksEntries(callers), in.judgeIdleAPIService()...)
	case in.proxied():
		return []Result{in.judgeAPIService()}
	}
	return append([]Result{d.judgeDirectCalls(ctx)}, in.judgeIdleAPIService()...)
}

func (in installation) judgeAPIService() Result {
	switch {
	case apierrors.IsNotFound(in.apiServiceErr):
		return callers.finding("there is no "+apiServiceID+", which the entries go through, so references are refused", applyAgain)
	case in.apiServiceErr != nil:
		return callers.failed(in.apiServiceErr)
	case in.apiService.Spec.Service == nil:
		return callers.finding(apiServiceID+" names no Service", applyAgain)
	}
	if cause := whyUnavailable(in.apiService); cause != "" {
		return callers.finding(cause+", so references are refused and deleted namespaces stay Terminating",
			"correct any finding about the Service or the certificate; failing that, "+blockedPath)
	}
	return callers.ok("only the API server is answered, through %s", apiServiceID)
}

func whyUnavailable(apiService *registrationv1.APIService) string {
	switch condition := helper.GetAPIServiceConditionByType(apiService, registrationv1.Available); {
	case condition == nil:
		return apiServiceID + " is not available yet"
	case condition.Status != registrationv1.ConditionTrue:
		return fmt.Sprintf("%s is not available (%s: %s)", apiServiceID, condition.Reason, condition.Message)
	}
	return ""
}

// judgeIdleAPIService reports one that no entry uses, as it can still hold up the cluster.
func (in installation) judgeIdleAPIService() []Result {
	if in.apiService == nil || whyUnavailable(in.apiService) == "" {
		return nil
	}
	return []Result{callers.finding(whyUnavailable(in.apiService)+", so deleted namespaces stay Terminating",
		"get a replica of keyfill ready or, if keyfill was removed, run: kubectl delete apiservice "+aggregation.APIService)}
}

func (d *doctor) judgeDirectCalls(ctx context.Context) Result {
	in := d.installation
	switch {
	case in.deploymentErr != nil && !apierrors.IsNotFound(in.deploymentErr):
		return callers.failed(in.deploymentErr)
	case in.deployment != nil && in.hasFlag("--client-ca", ""):
		return callers.ok("only the holder of the client certificate is answered")
	case in.outside():
		return callers.finding(answersAnyone, "set the chart's webhook.clientCA and webhook.clientName, and give keyfill serve the same; or run it in the cluster, without webhook.url")
	case in.deployment == nil:
		return callers.notChecked("there is no Deployment", "")
	}
	policies, err := d.client.NetworkingV1().NetworkPolicies(in.namespace).List(ctx, metav1.ListOptions{})
	switch {
	case err != nil:
		return callers.failed(err)
	case limitWebhookPort(policies.Items, in.deployment.Spec.Template):
		return callers.ok("keyfill answers anyone, but a NetworkPolicy limits who can reach its webhook port")
	}
	return callers.finding(answersAnyone, "upgrade the chart with webhook.callers=aggregated, or set networkPolicy.enabled and networkPolicy.webhookFrom")
}

// limitWebhookPort reports whether some policy isolates the Pod, and none opens its webhook port to all.
func limitWebhookPort(policies []networkingv1.NetworkPolicy, pod corev1.PodTemplateSpec) bool {
	isolated := false
	for _, policy := range policies {
		if !selects(&policy.Spec.PodSelector, pod.Labels) || !slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			continue
		}
		isolated = true
		for _, rule := range policy.Spec.Ingress {
			if (len(rule.From) == 0 || slices.ContainsFunc(rule.From, isEveryone)) && coversWebhookPort(rule.Ports, pod.Spec) {
				return false
			}
		}
	}
	return isolated && !pod.Spec.HostNetwork
}

func isEveryone(peer networkingv1.NetworkPolicyPeer) bool {
	if block := peer.IPBlock; block != nil {
		return len(block.Except) == 0 && (block.CIDR == "0.0.0.0/0" || block.CIDR == "::/0")
	}
	empty := func(selector *metav1.LabelSelector) bool {
		return selector == nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0
	}
	return peer.NamespaceSelector != nil && empty(peer.NamespaceSelector) && empty(peer.PodSelector)
}

func coversWebhookPort(ports []networkingv1.NetworkPolicyPort, pod corev1.PodSpec) bool {
	const name = "webhook"
	var number int32
	for _, container := range pod.Containers {
		for _, port := range container.Ports {
			if port.Name == name {
				number = port.ContainerPort
			}
		}
	}
	return len(ports) == 0 || slices.ContainsFunc(ports, func(p networkingv1.NetworkPolicyPort) bool {
		return ptr.Deref(p.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP && (p.Port == nil || *p.Port == intstr.FromString(name) ||
			p.Port.IntVal <= number && number <= ptr.Deref(p.EndPort, p.Port.IntVal))
	})
}
