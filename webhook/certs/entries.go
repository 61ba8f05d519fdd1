package certs

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
)

// registrations are the objects that must trust the certificate. Entries that go through the
// APIService need no bundle, but keep one so that they can be pointed back with no gap.
type registrations struct {
	config     *admissionv1.MutatingWebhookConfiguration
	apiService *registrationv1.APIService // nil if there is none
}

// hostsOf returns the names that the API server verifies when it calls the entries.
func hostsOf(config *admissionv1.MutatingWebhookConfiguration) ([]string, error) {
	var hosts []string
	for _, entry := range config.Webhooks {
		switch target := entry.ClientConfig; {
		case target.Service != nil:
			hosts = append(hosts, target.Service.Name+"."+target.Service.Namespace+".svc")
		case target.URL != nil:
			u, err := url.Parse(*target.URL)
			if err != nil {
				return nil, fmt.Errorf("entry %s: %w", entry.Name, err)
			}
			hosts = append(hosts, u.Hostname())
		}
	}
	if len(hosts) == 0 {
		return nil, errors.New("it has no entries; apply the chart again")
	}
	slices.Sort(hosts)
	return slices.Compact(hosts), nil
}

// bundlesOf returns the CAs that any entry trusts, and those that all of them do.
func bundlesOf(config *admissionv1.MutatingWebhookConfiguration) (byAny, byAll bundle) {
	for i, entry := range config.Webhooks {
		b := parseBundle(entry.ClientConfig.CABundle)
		byAny = byAny.with(b...)
		if i == 0 {
			byAll = b
			continue
		}
		byAll = slices.DeleteFunc(byAll, func(ca *x509.Certificate) bool { return !b.has(ca) })
	}
	return byAny, byAll
}

// injection returns a JSON patch that gives every entry the bundle, or nil if they all have it.
// It names no other field, so whoever applies the chart keeps them, and it fits only this version of config.
func injection(config *admissionv1.MutatingWebhookConfiguration, b bundle) ([]byte, error) {
	var patch []patchOperation
	for i, entry := range config.Webhooks {
		if !bytes.Equal(entry.ClientConfig.CABundle, b.encode()) {
			patch = append(patch, setBundle(fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), b))
		}
	}
	if patch == nil {
		return nil, nil
	}
	return json.Marshal(append(patch, requireVersion(config.ResourceVersion)))
}

type patchOperation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value"`
}

func setBundle(path string, b bundle) patchOperation {
	return patchOperation{"add", path, base64.StdEncoding.EncodeToString(b.encode())}
}

func requireVersion(version string) patchOperation {
	return patchOperation{"replace", "/metadata/resourceVersion", version}
}
