package config

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/kubernetes"
)

// tokenSeconds is the least that the API server allows. A token is used once, to log in.
const tokenSeconds = 600

// An Environment is what stores need of the cluster. With the zero one they can still check paths.
type Environment struct {
	kubernetes.Cluster
	// Token asks for a ServiceAccount's token.
	Token func(ctx context.Context, namespace, serviceAccount, audience string) (string, error)
}

// EnvironmentOf returns the Environment that a connected cluster gives.
func EnvironmentOf(cluster *kube.Cluster) Environment {
	return Environment{
		Cluster: kubernetes.Cluster{Address: cluster.Address, Client: cluster.HTTP, OwnNamespace: cluster.Namespace},
		Token: func(ctx context.Context, namespace, serviceAccount, audience string) (string, error) {
			return requestToken(ctx, cluster, namespace, serviceAccount, audience)
		},
	}
}

func requestToken(ctx context.Context, cluster *kube.Cluster, namespace, serviceAccount, audience string) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenSeconds))}}
	if audience != "" {
		request.Spec.Audiences = []string{audience}
	}
	granted, err := cluster.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, serviceAccount, request, metav1.CreateOptions{})
	switch {
	case err == nil:
		return granted.Status.Token, nil
	case apierrors.IsNotFound(err):
		return "", fmt.Errorf("%w: this store is read as the ServiceAccount %q, which namespace %q does not have (create it)",
			store.ErrDenied, serviceAccount, namespace)
	case apierrors.IsForbidden(err):
		return "", fmt.Errorf("%w: keyfill may not ask for a token of ServiceAccount %q (upgrade the chart with this configuration)",
			store.ErrDenied, serviceAccount)
	}
	return "", fmt.Errorf("%w: asking for a token of ServiceAccount %q: %w", store.ErrUnavailable, serviceAccount, err)
}
