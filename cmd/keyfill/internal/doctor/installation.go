package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/keyfill/keyfill/internal/aggregation"
)

const (
	defaultName    = "keyfill"
	nameLabel      = "app.kubernetes.io/name"
	instanceLabel  = "app.kubernetes.io/instance"
	helmsNamespace = "meta.helm.sh/release-namespace"

	applyAgain = "apply the chart again, with helm upgrade or a sync, and remove whatever changed it"
)

// An installation is the objects that the others are found from. Each is nil if it could not be read.
type installation struct {
	// name and namespace are empty if it was not found.
	name, namespace string

	entries    *admissionv1.MutatingWebhookConfiguration
	entriesErr error // nil if they are known to be absent
	// others are the names of further installations.
	others []string

	// apiService is keyfill's, whether or not the entries go through it.
	apiService    *registrationv1.APIService
	apiServiceErr error

	deployment    *appsv1.Deployment
	deploymentErr error
}

func (d *doctor) findInstallation(ctx context.Context) (installation, error) {
	var in installation
	found, err := d.listEntries(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		return in, fmt.Errorf("cannot ask the cluster at %s: %w; check the kubeconfig and its context", d.config.Host, err)
	}
	in.entriesErr = err
	if in.apiService, in.apiServiceErr = d.aggregator.ApiregistrationV1().APIServices().Get(ctx, aggregation.APIService, metav1.GetOptions{}); in.apiServiceErr != nil {
		in.apiService = nil
	}
	for _, config := range found {
		if in.entries == nil && d.isAskedFor(config.ObjectMeta) {
			in.entries = &config
		} else {
			in.others = append(in.others, config.Name)
		}
	}
	if in.entries == nil {
		if in.deployment = d.findDeployment(ctx); in.deployment != nil {
			in.name, in.namespace = in.deployment.Name, in.deployment.Namespace
		} else if len(in.others) > 0 {
			return in, fmt.Errorf("%w installation: %q; leave out --name, or give one of: %s", ErrNoSuch, d.Name, some(in.others))
		}
		return in, nil
	}
	in.name, in.namespace = in.entries.Name, namespaceOf(in.entries)
	if in.deployment, in.deploymentErr = d.client.AppsV1().Deployments(in.namespace).Get(ctx, in.name, metav1.GetOptions{}); in.deploymentErr != nil {
		in.deployment = nil
	}
	return in, nil
}

// listEntries returns keyfill's configurations. A user who may not list them may still get one by name.
func (d *doctor) listEntries(ctx context.Context) ([]admissionv1.MutatingWebhookConfiguration, error) {
	configs := d.client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	list, err := configs.List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		name := cmp.Or(d.Name, defaultName)
		for _, name := range []string{name, name + "-" + defaultName} {
			if config, err := configs.Get(ctx, name, metav1.GetOptions{}); err == nil {
				return []admissionv1.MutatingWebhookConfiguration{*config}, nil
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(config admissionv1.MutatingWebhookConfiguration) bool {
		return config.Labels[nameLabel] != defaultName &&
			!slices.ContainsFunc(config.Webhooks, func(entry admissionv1.MutatingWebhook) bool { return entry.Name == secretsEntry })
	}), nil
}

func (d *doctor) isAskedFor(object metav1.ObjectMeta) bool {
	return d.Name == "" || d.Name == object.Name || d.Name == object.Labels[instanceLabel]
}

// findDeployment finds an installation whose entries are gone or hidden, or returns nil.
func (d *doctor) findDeployment(ctx context.Context) *appsv1.Deployment {
	for _, namespace := range []string{metav1.NamespaceAll, cmp.Or(d.Namespace, d.HomeNamespace), defaultName} {
		list, err := d.client.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{LabelSelector: nameLabel + "=" + defaultName})
		if err != nil {
			continue
		}
		for _, deployment := range list.Items {
			if d.isAskedFor(deployment.ObjectMeta) {
				return &deployment
			}
		}
	}
	return nil
}

// namespaceOf returns keyfill's own. With no Helm release, and entries that do not call its Service,
// only the selector that leaves it out names it.
func namespaceOf(config *admissionv1.MutatingWebhookConfiguration) string {
	var leftOut string
	for _, entry := range config.Webhooks {
		if entry.ClientConfig.Service != nil && !aggregation.Proxied(entry) {
			return entry.ClientConfig.Service.Namespace
		}
		for _, term := range entry.NamespaceSelector.MatchExpressions {
			if term.Key == corev1.LabelMetadataName && term.Operator == metav1.LabelSelectorOpNotIn {
				leftOut = cmp.Or(leftOut, term.Values[0])
			}
		}
	}
	return cmp.Or(config.Annotations[helmsNamespace], leftOut, defaultName)
}

// target returns where the entries send requests, or nil.
func (in installation) target() *admissionv1.WebhookClientConfig {
	if in.entries == nil || len(in.entries.Webhooks) == 0 {
		return nil
	}
	return &in.entries.Webhooks[0].ClientConfig
}

// proxied reports whether the entries go through the APIService.
func (in installation) proxied() bool { return in.entries != nil && aggregation.InUse(in.entries) }

// resolved returns the entries as they reach keyfill, or nil if that is not known.
func (in installation) resolved() *admissionv1.MutatingWebhookConfiguration {
	switch {
	case in.target() == nil, in.proxied() && (in.apiService == nil || in.apiService.Spec.Service == nil):
		return nil
	case in.proxied():
		return aggregation.Resolve(in.entries, in.apiService)
	}
	return in.entries
}

// hasFlag reports whether the Deployment passes a flag, with a value that starts as given.
func (in installation) hasFlag(flag, value string) bool {
	for _, container := range in.deployment.Spec.Template.Spec.Containers {
		for i, arg := range container.Args {
			if arg == flag && i+1 < len(container.Args) {
				arg += "=" + container.Args[i+1]
			}
			if strings.HasPrefix(arg, flag+"="+value) {
				return true
			}
		}
	}
	return false
}

// outside reports whether the chart was given webhook.url.
func (in installation) outside() bool { return in.target() != nil && in.target().URL != nil }

func (in installation) kubectl(args ...string) string {
	return "kubectl --namespace " + in.namespace + " " + strings.Join(args, " ")
}

// log says where keyfill's log is, for the end of a fix.
func (in installation) log() string {
	if in.outside() || in.namespace == "" {
		return "keyfill's log"
	}
	return "keyfill's log: " + in.kubectl("logs --tail=-1 --selector", nameLabel+"="+defaultName)
}

func notFound(c Check) []Result {
	return []Result{c.notChecked("the installation was not found", "")}
}

func lacksEntries(c Check) []Result {
	return []Result{c.notChecked("it depends on the webhook entries, and on the APIService if they use it", "")}
}
