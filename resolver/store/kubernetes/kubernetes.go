// Package kubernetes reads the Secrets of one namespace of keyfill's own cluster.
package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/resolver/internal/answer"
	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/internal/remote"
)

const maxAnswer = 4 << 20

// Config is the "kubernetes" block of a store.
type Config struct {
	// Namespace holds the Secrets to serve.
	Namespace string `json:"namespace"`
}

// Validate reports a mistake in c, with its field.
func (c Config) Validate() error {
	if len(validation.IsDNS1123Label(c.Namespace)) > 0 {
		return errors.New("namespace: missing or not a name; write the namespace that holds the Secrets to serve")
	}
	return nil
}

// Cluster is how keyfill reaches its API server. client-go's own errors would quote response bodies.
type Cluster struct {
	Address string
	Client  *http.Client
	// OwnNamespace holds keyfill's keys, and is never served.
	OwnNamespace string
}

type backend struct {
	Cluster
	namespace string
}

// New returns a store whose paths are Secrets' names.
func New(config Config, cluster Cluster) (store.Store, error) {
	if config.Namespace == cluster.OwnNamespace {
		return nil, fmt.Errorf("%w: namespace %q is keyfill's own and holds its keys; keep shared Secrets in another",
			store.ErrDenied, config.Namespace)
	}
	return &backend{cluster, config.Namespace}, nil
}

func (b *backend) Canonical(path string) (string, error) {
	if len(validation.IsDNS1123Subdomain(path)) > 0 {
		return "", fmt.Errorf("%w: the path must be the name of a Secret in namespace %q, and nothing more", store.ErrInvalid, b.namespace)
	}
	return path, nil
}

func (b *backend) Read(ctx context.Context, path, version string) (store.Secret, error) {
	if _, err := b.Canonical(path); err != nil {
		return store.Secret{}, err
	}
	if version != "" {
		return store.Secret{}, fmt.Errorf("%w: Kubernetes Secrets have no versions", store.ErrInvalid)
	}
	var secret *corev1.Secret
	err := remote.Retry(ctx, func() (err error) {
		secret, err = b.get(ctx, path)
		return err
	})
	switch {
	case err != nil:
		return store.Secret{}, err
	case annotation.OptsIn(secret.Annotations):
		return store.Secret{}, fmt.Errorf("%w: Secret %s/%s has references itself, and keyfill could feed on its own output",
			store.ErrUnusable, b.namespace, path)
	}
	return store.FromFields(secret.Data), nil
}

func (b *backend) get(ctx context.Context, name string) (*corev1.Secret, error) {
	if b.Client == nil {
		return nil, fmt.Errorf("%w: no cluster is configured", store.ErrUnavailable)
	}
	url := fmt.Sprintf("%s/api/v1/namespaces/%s/secrets/%s", strings.TrimSuffix(b.Address, "/"), b.namespace, name)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, remote.Unreachable(err)
	}
	response, err := b.Client.Do(request)
	if err != nil {
		return nil, remote.Unreachable(err)
	}
	defer response.Body.Close()
	body, err := answer.Read(ctx, response.Body, maxAnswer)
	if err != nil {
		return nil, remote.Unreachable(err)
	}
	if response.StatusCode == http.StatusOK {
		var secret corev1.Secret
		if json.Unmarshal(body, &secret) != nil || secret.Kind != "Secret" || secret.Name != name {
			return nil, remote.ErrGarbled
		}
		return &secret, nil
	}
	var status metav1.Status
	_ = json.Unmarshal(body, &status) // a proxy's page has no reason
	switch status.Reason {
	case metav1.StatusReasonNotFound:
		return nil, fmt.Errorf("%w: namespace %q has no such Secret", store.ErrAbsent, b.namespace)
	case metav1.StatusReasonForbidden:
		return nil, fmt.Errorf("%w: keyfill may not get Secrets in namespace %q", store.ErrDenied, b.namespace)
	}
	return nil, remote.UnexpectedStatus(response.StatusCode, response.Header)
}
