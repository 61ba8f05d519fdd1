package cluster

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	discoveryv1apply "k8s.io/client-go/applyconfigurations/discovery/v1"
)

// endpoints stands in for the controllers that list a Service's ready Pods. The API server proxies
// to keyfill only while there is one, but then dials the ClusterIP and not the endpoint.
type endpoints struct {
	mu    sync.Mutex
	ready sets.Set[string]
}

// ServiceAddress returns the ClusterIP and the webhook port of keyfill's Service.
func (k *Kubernetes) ServiceAddress(ctx context.Context) (string, error) {
	service, err := k.Client.CoreV1().Services(KeyfillNamespace).Get(ctx, KeyfillRelease, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(int(service.Spec.Ports[0].Port))), nil
}

// SetReady adds a replica, by any name of its own, to the ready endpoints of keyfill's Service, or removes it.
func (k *Kubernetes) SetReady(ctx context.Context, replica string, ready bool) error {
	k.endpoints.mu.Lock()
	defer k.endpoints.mu.Unlock()
	if k.endpoints.ready = k.endpoints.ready.Clone().Delete(replica); ready {
		k.endpoints.ready.Insert(replica)
	}
	slice := discoveryv1apply.EndpointSlice(KeyfillRelease, KeyfillNamespace).
		WithLabels(map[string]string{discoveryv1.LabelServiceName: KeyfillRelease}).WithAddressType(discoveryv1.AddressTypeIPv4).
		WithPorts(discoveryv1apply.EndpointPort().WithName("webhook").WithPort(9443))
	subset := corev1apply.EndpointSubset().WithPorts(corev1apply.EndpointPort().WithName("webhook").WithPort(9443))
	for i := range k.endpoints.ready.Len() {
		address := fmt.Sprint("192.0.2.", i+1) // reserved for documentation; an endpoint may not be on loopback
		slice.WithEndpoints(discoveryv1apply.Endpoint().WithAddresses(address).WithConditions(discoveryv1apply.EndpointConditions().WithReady(true)))
		subset.WithAddresses(corev1apply.EndpointAddress().WithIP(address))
	}
	options := metav1.ApplyOptions{FieldManager: "local-cluster", Force: true}
	if _, err := k.Client.DiscoveryV1().EndpointSlices(KeyfillNamespace).Apply(ctx, slice, options); err != nil {
		return err
	}
	server, err := k.Client.Discovery().ServerVersion()
	if err != nil || version.MustParseGeneric(server.GitVersion).AtLeast(version.MajorMinor(1, 34)) {
		return err
	}
	// Earlier API servers read the older kind.
	older := corev1apply.Endpoints(KeyfillRelease, KeyfillNamespace)
	if len(subset.Addresses) > 0 {
		older.WithSubsets(subset)
	}
	_, err = k.Client.CoreV1().Endpoints(KeyfillNamespace).Apply(ctx, older, options)
	return err
}
