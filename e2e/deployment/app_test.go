package deployment_test

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyfill/keyfill/hack/cluster"
)

const storedPassword = "from-the-store"

// sharedStore needs no server of its own: it reads the Secrets of the namespace default.
const sharedStore = `{refresh: 1s, minRefresh: 1s, cacheTTL: 100ms, rollout: {settle: 100ms}, defaultStore: shared,
  stores: {shared: {kubernetes: {namespace: default}, allow: [{namespaces: ["*"], paths: [source, clock]}]}}}`

// An installation is a cluster with the store above, and the namespace app, which has opted in.
type installation struct {
	t    *testing.T
	kube *cluster.Kubernetes
}

func newInstallation(t *testing.T, options cluster.KubernetesOptions) installation {
	t.Helper()
	kube, err := cluster.StartKubernetes(t.Context(), t.TempDir(), options)
	must(t, err)
	t.Cleanup(kube.Stop)
	in := installation{t, kube}
	must(t, kube.CreateNamespace(t.Context(), "app", cluster.OptedIn()))
	in.store("source", storedPassword)
	return in
}

func (in installation) kubectl(stdin string, args ...string) string {
	in.t.Helper()
	out, err := in.kube.Kubectl(in.t.Context(), stdin, args...)
	must(in.t, err)
	return out.Stdout
}

func (in installation) helm(args ...string) string {
	in.t.Helper()
	out, err := in.kube.Helm(in.t.Context(), "", append(args, "--namespace", namespace)...)
	must(in.t, err)
	return out.Stdout
}

func (in installation) store(path, password string) {
	in.t.Helper()
	in.kubectl(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {password: %q}}`, path, password), "apply", "--server-side", "--filename", "-")
}

func pointer() *corev1.Secret {
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: "new", Annotations: map[string]string{"keyfill.io/from": "shared:source"}},
	}
}

// fills returns nil if a new Secret would get the stored password.
func (in installation) fills(ctx context.Context, namespace string) error {
	filled, err := in.kube.Client.CoreV1().Secrets(namespace).Create(ctx, pointer(), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil && string(filled.Data["password"]) != storedPassword {
		return fmt.Errorf("a dry run in namespace %s was not filled", namespace)
	}
	return err
}

func (in installation) awaitFills() {
	in.t.Helper()
	eventually(in.t, "a fill", func() error { return in.fills(in.t.Context(), "app") })
}

func (in installation) start(keyfill *cluster.Keyfill) {
	in.t.Helper()
	must(in.t, keyfill.Start(in.t.Context()))
	in.t.Cleanup(func() { must(in.t, keyfill.Stop()) })
}

func (in installation) expectNoAPIService() {
	in.t.Helper()
	equal(in.t, "the APIService that is left", in.kubectl("", "get", "apiservice", "v1.admission.keyfill.io", "--ignore-not-found", "--output", "name"), "")
}
