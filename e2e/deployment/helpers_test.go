// Package deployment_test installs keyfill as users do, each way on an API server of its own.
package deployment_test

import (
	"context"
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyfill/keyfill/hack/cluster"
)

const (
	namespace = cluster.KeyfillNamespace
	name      = cluster.KeyfillRelease
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		t.Fatalf("waiting for %s: %v", what, last)
	}
}

func startKubernetes(t *testing.T) *cluster.Kubernetes {
	t.Helper()
	kube, err := cluster.StartKubernetes(t.Context(), t.TempDir(), cluster.KubernetesOptions{})
	must(t, err)
	t.Cleanup(kube.Stop)
	return kube
}

func podTemplate(t *testing.T, kube *cluster.Kubernetes) corev1.PodTemplateSpec {
	t.Helper()
	deployment, err := kube.Client.AppsV1().Deployments(namespace).Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	return deployment.Spec.Template
}
