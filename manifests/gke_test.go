package manifests_test

import (
	"net/netip"
	"os"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// These tests imitate GKE's rules on the rendered manifests. They connect to nothing.

func renderGKE(t *testing.T) []runtime.Object {
	t.Helper()
	values, err := os.ReadFile("examples/aws-and-gcp/values-gke.yaml")
	must(t, err)
	return render(t, "keyfill", string(values))
}

// webhookPodPort follows the Service to the port that a control plane dials on the Pod.
func webhookPodPort(t *testing.T, objects []runtime.Object) int32 {
	t.Helper()
	target := find[*corev1.Service](t, objects).Spec.Ports[0].TargetPort
	for _, port := range find[*appsv1.Deployment](t, objects).Spec.Template.Spec.Containers[0].Ports {
		if port.Name == target.StrVal || port.ContainerPort == target.IntVal {
			return port.ContainerPort
		}
	}
	t.Fatalf("the container has no port %s", target.String())
	return 0
}

func admitsTCP(ports []networkingv1.NetworkPolicyPort, port int32) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(p networkingv1.NetworkPolicyPort) bool {
		return (p.Protocol == nil || *p.Protocol == corev1.ProtocolTCP) && (p.Port == nil || p.Port.IntVal == port)
	})
}

func allowsEgress(policy networkingv1.NetworkPolicySpec, destination string) bool {
	to := netip.MustParseAddrPort(destination)
	within := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(to.Addr()) }
	return !slices.Contains(policy.PolicyTypes, networkingv1.PolicyTypeEgress) || slices.ContainsFunc(policy.Egress, func(rule networkingv1.NetworkPolicyEgressRule) bool {
		return admitsTCP(rule.Ports, int32(to.Port())) && (len(rule.To) == 0 || slices.ContainsFunc(rule.To, func(peer networkingv1.NetworkPolicyPeer) bool {
			return peer.IPBlock != nil && within(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, within)
		}))
	})
}

func TestAPrivateGKEControlPlaneReachesTheExample(t *testing.T) {
	objects := renderGKE(t)
	port := webhookPodPort(t, objects)
	if !slices.Contains([]int32{443, 10250}, port) {
		t.Errorf("the cluster's firewall does not let port %d through", port)
	}
	if args := find[*appsv1.Deployment](t, objects).Spec.Template.Spec.Containers[0].Args; !slices.Contains(args, ":10250") {
		t.Errorf("keyfill is not told to listen there: %q", args)
	}
	if !slices.ContainsFunc(find[*networkingv1.NetworkPolicy](t, objects).Spec.Ingress, func(rule networkingv1.NetworkPolicyIngressRule) bool {
		return len(rule.From) == 0 && admitsTCP(rule.Ports, port)
	}) {
		t.Errorf("the NetworkPolicy does not admit port %d", port)
	}
	equal(t, "the default port", webhookPodPort(t, render(t, "keyfill", "")), 9443)
}

func TestTheNetworkPolicyAllowsSigningInOnGKE(t *testing.T) {
	example := find[*networkingv1.NetworkPolicy](t, renderGKE(t)).Spec
	defaults := find[*networkingv1.NetworkPolicy](t, render(t, "keyfill", "networkPolicy: {enabled: true}")).Spec
	for destination, want := range map[string]bool{
		"169.254.169.254:80": true, "169.254.169.252:988": true, // the metadata server, with Dataplane V2 and without
		"192.0.2.1:443": true, "192.0.2.1:53": true, "192.0.2.1:80": false, "192.0.2.1:988": false,
	} {
		equal(t, "the example's egress to "+destination, allowsEgress(example, destination), want)
		equal(t, "the default egress to "+destination, allowsEgress(defaults, destination), true)
	}
}
