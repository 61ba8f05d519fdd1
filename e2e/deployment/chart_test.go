package deployment_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keyfill/keyfill/hack/cluster"
)

// The Service's port is not 443 because only root may listen there.
const values = `
service: {port: 18443}
networkPolicy: {enabled: true}
config:
  stores:
    shared:
      kubernetes: {namespace: default}
      allow: [{namespaces: [app], paths: [source]}]
`

func get(t *testing.T, url string) (string, error) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}

func TestTheChartsContainerFillsASecretThroughTheService(t *testing.T) {
	ctx := t.Context()
	binary := built(t).Binary
	kube := startKubernetes(t)
	core := kube.Client.CoreV1()
	_, err := kube.Helm(ctx, values, "install", name, "../../manifests/chart", "--namespace", namespace, "--create-namespace", "--values", "-")
	must(t, err)

	pod := podTemplate(t, kube)
	service, err := core.Services(namespace).Get(ctx, name, metav1.GetOptions{})
	must(t, err)
	if selector := service.Spec.Selector; len(selector) == 0 || !labels.SelectorFromSet(selector).Matches(labels.Set(pod.Labels)) {
		t.Fatalf("the Service selects %v, but the Pods have %v", selector, pod.Labels)
	}
	keyfill := container{Container: pod.Spec.Containers[0], service: service}
	stop := keyfill.start(t, kube, pod.Spec, binary)
	for _, probe := range []*corev1.HTTPGetAction{keyfill.LivenessProbe.HTTPGet, keyfill.ReadinessProbe.HTTPGet} {
		eventually(t, probe.Path, func() error {
			_, err := get(t, "http://"+keyfill.address(t, probe.Port)+probe.Path)
			return err
		})
	}

	must(t, kube.SetReady(ctx, "container", true))

	source := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "source"}, Data: map[string][]byte{"password": []byte("from-the-store")}}
	_, err = core.Secrets("default").Create(ctx, source, metav1.CreateOptions{})
	must(t, err)
	must(t, kube.CreateNamespace(ctx, "app", cluster.OptedIn()))
	pointer := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "db", Annotations: map[string]string{"keyfill.io/from": "shared:source"}}}
	eventually(t, "the API server to load the entries and their CA", func() error {
		tried, err := core.Secrets("app").Create(ctx, pointer, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && len(tried.Data) == 0 {
			return fmt.Errorf("a dry run of %s was not filled", tried.Name)
		}
		return err
	})
	filled, err := core.Secrets("app").Create(ctx, pointer, metav1.CreateOptions{})
	must(t, err)
	equal(t, "data", filled.Data, source.Data)

	page, err := get(t, fmt.Sprintf("http://%s:%d/metrics", service.Spec.ClusterIP, service.Spec.Ports[1].Port))
	must(t, err)
	for _, want := range []string{`keyfill_admissions_total{result="patched",webhook="secrets"}`, "go_gc_gomemlimit_bytes 5.36870912e+08"} {
		if !strings.Contains(page, want) {
			t.Errorf("the Service's metrics lack %s", want)
		}
	}

	must(t, stop())
	_, err = kube.Helm(ctx, "", "uninstall", name, "--namespace", namespace)
	must(t, err)
	kept, err := core.Secrets("app").Get(ctx, "db", metav1.GetOptions{})
	must(t, err)
	equal(t, "data after an uninstall", kept.Data, source.Data)
	left, err := kube.Kubectl(ctx, "", "get", "secrets", "--namespace", namespace, "--output", "name")
	must(t, err)
	equal(t, "Secrets left by an uninstall", strings.Fields(left.Stdout), []string{"secret/keyfill-key", "secret/keyfill-tls"})
}
