package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/keyfill/keyfill/internal/english"
)

func (d *doctor) checkService(ctx context.Context) []Result {
	resolved := d.installation.resolved()
	if resolved == nil {
		return lacksEntries(service)
	}
	target := resolved.Webhooks[0].ClientConfig
	if target.Service == nil {
		base, _ := address(target)
		return []Result{service.ok("none is needed: the entries call %s", base)}
	}
	return []Result{d.judgeService(ctx, target.Service)}
}

func (d *doctor) judgeService(ctx context.Context, ref *admissionv1.ServiceReference) Result {
	id := "Service " + ref.Namespace + "/" + ref.Name
	live, err := d.client.CoreV1().Services(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return service.finding("there is no "+id, applyAgain)
	case err != nil:
		return service.failed(err)
	case !slices.ContainsFunc(live.Spec.Ports, func(port corev1.ServicePort) bool { return port.Port == *ref.Port }):
		return service.finding(fmt.Sprintf("%s lacks the port %d, which the API server calls", id, *ref.Port), applyAgain)
	}
	list, err := d.client.DiscoveryV1().EndpointSlices(ref.Namespace).
		List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + ref.Name})
	if err != nil {
		return service.failed(err)
	}
	if ready := countReady(list.Items); ready > 0 {
		return service.ok("%s has %s", id, english.Count(ready, "ready endpoint"))
	}
	cause, fix := d.whyNoEndpoint(ctx, live)
	return service.finding(id+" has no ready endpoint"+cause, fix)
}

// countReady counts a Pod once, though it is in a slice for each IP family.
func countReady(list []discoveryv1.EndpointSlice) int {
	ready := sets.New[string]()
	for _, slice := range list {
		for _, endpoint := range slice.Endpoints {
			switch {
			case !ptr.Deref(endpoint.Conditions.Ready, true):
			case endpoint.TargetRef != nil:
				ready.Insert(endpoint.TargetRef.Name)
			default:
				ready.Insert(endpoint.Addresses[0])
			}
		}
	}
	return ready.Len()
}

// whyNoEndpoint says as much as the user may read.
func (d *doctor) whyNoEndpoint(ctx context.Context, live *corev1.Service) (cause, fix string) {
	in := d.installation
	switch {
	case apierrors.IsNotFound(in.deploymentErr):
		return ": there is no Deployment " + in.name, applyAgain
	case in.deployment == nil:
	case *in.deployment.Spec.Replicas == 0:
		return ": the Deployment has 0 replicas", "set the chart's replicas, or run: " + in.kubectl("scale --replicas=2 deployment", in.name)
	case len(live.Spec.Selector) == 0 || !labels.SelectorFromSet(live.Spec.Selector).Matches(labels.Set(in.deployment.Spec.Template.Labels)):
		return ": it does not select the Deployment's Pods", applyAgain
	}
	const selector = nameLabel + "=" + defaultName
	describe := "see the events: " + in.kubectl("describe replicasets,pods --selector", selector)
	pods, err := d.client.CoreV1().Pods(in.namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return "", describe
	}
	if len(pods.Items) == 0 {
		return ": the Deployment has no Pod", describe
	}
	pod := pods.Items[0]
	for _, container := range pod.Status.ContainerStatuses {
		switch waiting := container.State.Waiting; {
		case waiting == nil:
		case strings.Contains(waiting.Reason, "Image"):
			return fmt.Sprintf(": Pod %s cannot pull %s (%s)", pod.Name, container.Image, waiting.Reason),
				"push the image to a registry that the nodes can read, and set the chart's image.repository, image.tag and imagePullSecrets"
		case waiting.Reason == "CrashLoopBackOff":
			return fmt.Sprintf(": Pod %s keeps exiting", pod.Name), "see why: " + in.kubectl("logs --previous", pod.Name)
		}
	}
	if pod.Status.Phase == corev1.PodRunning {
		return fmt.Sprintf(": Pod %s is running but not ready", pod.Name), "see what it waits for in " + in.log()
	}
	return fmt.Sprintf(": Pod %s is %s", pod.Name, pod.Status.Phase), describe
}
