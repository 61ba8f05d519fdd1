// Package aggregation describes the route on which the API server proves who it is: a webhook entry
// calls the API server itself, which proxies the review to keyfill with its front-proxy certificate.
package aggregation

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
)

// The names that the chart and keyfill share.
const (
	Group      = "admission.keyfill.io"
	Version    = "v1"
	Resource   = "keyfillreviews"
	APIService = Version + "." + Group

	// PathPrefix comes before a webhook's own path.
	PathPrefix = "/apis/" + Group + "/" + Version + "/" + Resource
)

// Proxied reports whether an entry calls the API server, and not keyfill.
func Proxied(entry admissionv1.MutatingWebhook) bool {
	service := entry.ClientConfig.Service
	return service != nil && service.Namespace == metav1.NamespaceDefault && service.Name == "kubernetes"
}

// InUse reports whether any entry is proxied.
func InUse(config *admissionv1.MutatingWebhookConfiguration) bool {
	return slices.ContainsFunc(config.Webhooks, Proxied)
}

// Resolve returns a copy of config that says who connects to keyfill: proxied entries name the
// Service behind apiService, which is added as a last entry. It is for reading, not for storing.
func Resolve(config *admissionv1.MutatingWebhookConfiguration, apiService *registrationv1.APIService) *admissionv1.MutatingWebhookConfiguration {
	if apiService == nil || apiService.Spec.Service == nil {
		return config
	}
	behind := apiService.Spec.Service
	service := &admissionv1.ServiceReference{Namespace: behind.Namespace, Name: behind.Name, Port: behind.Port}
	resolved := config.DeepCopy()
	for i, entry := range resolved.Webhooks {
		if Proxied(entry) {
			resolved.Webhooks[i].ClientConfig.Service = service
		}
	}
	resolved.Webhooks = append(resolved.Webhooks, admissionv1.MutatingWebhook{
		Name:         "APIService " + apiService.Name,
		ClientConfig: admissionv1.WebhookClientConfig{Service: service, CABundle: apiService.Spec.CABundle},
	})
	return resolved
}
