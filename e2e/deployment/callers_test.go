package deployment_test

import (
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keyfill/keyfill/hack/cluster"
	"github.com/keyfill/keyfill/internal/aggregation"
)

const proxiedPath = aggregation.PathPrefix + "/secrets"

var errRefused = errors.New("refused")

// madeUpReview claims that an administrator creates a Secret in a namespace without the label.
func madeUpReview() []byte {
	object, _ := json.Marshal(pointer())
	review, _ := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			UID: "1", Operation: admissionv1.Create, Namespace: "default", Object: runtime.RawExtension{Raw: object},
			UserInfo: authenticationv1.UserInfo{Username: "admin", Groups: []string{"system:masters"}},
		},
	})
	return review
}

// askDirectly posts that review to keyfill's port with the API server's headers. It returns nil if it got the value.
func (in installation) askDirectly(path string, certificates ...tls.Certificate) error {
	address, err := in.kube.ServiceAddress(in.t.Context())
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(in.t.Context(), http.MethodPost, "https://"+address+path, bytes.NewReader(madeUpReview()))
	if err != nil {
		return err
	}
	request.Header = http.Header{"X-Remote-User": {"system:apiserver"}, "X-Remote-Group": {"system:masters"}}
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: certificates}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	var review admissionv1.AdmissionReview
	switch {
	case response.StatusCode == http.StatusForbidden && bytes.HasPrefix(body, []byte("keyfill answers only")):
		return errRefused
	case json.Unmarshal(body, &review) == nil && review.Response != nil &&
		bytes.Contains(review.Response.Patch, []byte(base64.StdEncoding.EncodeToString([]byte(storedPassword)))):
		return nil
	}
	return fmt.Errorf("neither a value nor a refusal: %s: %s", response.Status, body)
}

func (in installation) awaitRefusal(what, path string, certificates ...tls.Certificate) {
	in.t.Helper()
	eventually(in.t, "the refusal of "+what, func() error {
		if err := in.askDirectly(path, certificates...); !errors.Is(err, errRefused) {
			return errors.Join(errors.New("it is not refused"), err)
		}
		return nil
	})
}

func issue(t *testing.T, authority *cluster.Authority, commonName string) tls.Certificate {
	t.Helper()
	certificate, err := authority.Issue(commonName)
	must(t, err)
	return certificate
}

func (in installation) expectOnlyTheAPIServerIsAnswered() {
	t := in.t
	t.Helper()
	in.awaitFills()
	frontProxy := issue(t, in.kube.FrontProxy, cluster.FrontProxyName)
	must(t, in.askDirectly(proxiedPath, frontProxy)) // so the others are refused for who they are

	otherCA, err := cluster.NewAuthority()
	must(t, err)
	var strangers errgroup.Group
	for who, certificates := range map[string][]tls.Certificate{
		"no certificate": nil,
		"another CA":     {issue(t, otherCA, cluster.FrontProxyName)},
		"the wrong name": {issue(t, in.kube.FrontProxy, "kubelet")},
	} {
		for _, path := range []string{"/secrets", "/pods", "/workloads", proxiedPath, aggregation.PathPrefix + "/pods", aggregation.PathPrefix + "/workloads"} {
			strangers.Go(func() error {
				if err := in.askDirectly(path, certificates...); !errors.Is(err, errRefused) {
					return errors.Join(fmt.Errorf("%s is not refused at %s", who, path), err)
				}
				return nil
			})
		}
	}
	must(t, strangers.Wait())
	in.expectNoUserIsProxied()
}

// expectNoUserIsProxied gives the tenant every right in keyfill's group, so that it is keyfill that refuses.
func (in installation) expectNoUserIsProxied() {
	t := in.t
	t.Helper()
	in.kubectl(`{apiVersion: v1, kind: List, items: [
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: tenant}, rules: [{apiGroups: [admission.keyfill.io], resources: ["*"], verbs: ["*"]}]},
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: tenant},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenant}, subjects: [{kind: Group, name: "system:authenticated"}]}]}`, "apply", "--filename", "-")
	for _, user := range []rest.ImpersonationConfig{{UserName: "tenant"}, {UserName: "system:apiserver"}, {UserName: "root", Groups: []string{"system:masters"}}} {
		config := rest.CopyConfig(in.kube.Config)
		config.Impersonate = user
		post := func(path string) error {
			return kubernetes.NewForConfigOrDie(config).Discovery().RESTClient().Post().AbsPath(path).
				SetHeader("X-Remote-User", "system:apiserver").SetHeader("X-Remote-Group", "system:masters").Body(madeUpReview()).Do(t.Context()).Error()
		}
		eventually(t, "keyfill's refusal of "+user.UserName, func() error {
			if err := post(proxiedPath); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "not those of") {
				return errors.Join(errors.New("it is not refused by keyfill"), err)
			}
			return nil
		})
		if err := post("/apis/admission.keyfill.io/v1/namespaces/app/keyfillreviews/secrets"); !apierrors.IsNotFound(err) {
			t.Errorf("%s, at a path inside a namespace: got %v, want that there is none", user.UserName, err)
		}
	}
}

func TestTheChartsDefaults(t *testing.T) {
	t.Parallel()
	ctx, in := t.Context(), newInstallation(t, cluster.KubernetesOptions{ControllerManager: true})
	keyfill, err := in.kube.InstallKeyfill(ctx, cluster.KeyfillOptions{Binary: built(t).Binary, Config: sharedStore})
	must(t, err)
	in.start(keyfill)

	t.Log("callers")
	in.expectOnlyTheAPIServerIsAnswered()
	if page, err := keyfill.Metrics(ctx); err != nil || !strings.Contains(page, "keyfill_refused_callers_total 21\n") {
		t.Errorf("the metrics do not count 18 strangers and 3 users: %v", err)
	}
	equal(t, "what kubectl finds", in.kubectl("", "api-resources", "--api-group", aggregation.Group, "--verbs", "create", "--output", "name"), "keyfillreviews.admission.keyfill.io\n")

	t.Log("a change to a client certificate, whose Pods have not come yet")
	must(t, keyfill.Upgrade(ctx, "", "--set", "webhook.clientCA=pem,webhook.clientName=api-server"))
	eventually(t, "the entries to change", func() error {
		if err := in.fills(ctx, "app"); err == nil || !strings.Contains(err.Error(), "keyfill answers only") {
			return errors.Join(errors.New("the API server is not refused"), err)
		}
		return nil
	})
	in.awaitRefusal("a stranger", "/secrets")
	must(t, keyfill.Upgrade(ctx, ""))
	in.awaitFills()

	t.Log("a new front-proxy CA")
	retired := issue(t, in.kube.FrontProxy, cluster.FrontProxyName)
	must(t, in.kube.ReplaceFrontProxy())
	must(t, in.kube.RestartAPIServer(ctx))
	in.awaitFills()
	must(t, in.askDirectly(proxiedPath, issue(t, in.kube.FrontProxy, cluster.FrontProxyName)))
	// The API server only ever adds to the bundle.
	_, err = in.kube.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Patch(ctx, "extension-apiserver-authentication", types.MergePatchType,
		fmt.Appendf(nil, `{"data": {"requestheader-client-ca-file": %q}}`, in.kube.FrontProxy.PEM), metav1.PatchOptions{})
	must(t, err)
	in.awaitRefusal("the retired certificate", proxiedPath, retired)

	t.Log("a cold start, in which keyfill comes last and has lost its certificate")
	keyfill.Kill()
	in.kubectl("", "delete", "secret", "keyfill-tls", "--namespace", namespace)
	in.kube.Interrupt()
	must(t, in.kube.Resume(ctx))
	in.kubectl("", "create", "deployment", "plain", "--image", "example.com/app", "--namespace", "app")
	in.kubectl("", "rollout", "restart", "deployment/keyfill", "--namespace", namespace)
	in.kubectl("", "rollout", "status", "deployment/keyfill", "--namespace", namespace, "--timeout", "2m")
	in.kubectl("", "rollout", "status", "deployment/plain", "--namespace", "app", "--timeout", "2m")
	must(t, keyfill.Start(ctx))
	in.awaitFills()

	t.Log("an uninstall")
	must(t, keyfill.Stop())
	in.helm("uninstall", name)
	in.expectNoAPIService()
	equal(t, "what else is left", in.kubectl("", "get", "flowschemas,prioritylevelconfigurations", "--selector", "app.kubernetes.io/name=keyfill", "--output", "name"), "")
	in.kubectl("", "delete", "namespace", "app", "--timeout", "2m")
}

func TestThePlainManifestAnswersOnlyTheAPIServer(t *testing.T) {
	t.Parallel()
	in := newInstallation(t, cluster.KubernetesOptions{ControllerManager: true})
	address, err := cluster.FreeAddress() // only root may listen on 443
	must(t, err)
	_, port, _ := strings.Cut(address, ":")
	const patch = `  - {target: {kind: %s}, patch: '[{"op": "replace", "path": %q, "value": %s}]'}`
	overlay := documentedKustomization(t, fmt.Sprintf(patch, "Service", "/spec/ports/0/port", port), fmt.Sprintf(patch, "APIService", "/spec/service/port", port))
	in.kubectl("", "apply", "--server-side", "--kustomize", overlay)
	keyfill, err := in.kube.JoinKeyfill(t.Context(), cluster.KeyfillOptions{Binary: built(t).Binary, Config: sharedStore})
	must(t, err)
	in.start(keyfill)
	in.expectOnlyTheAPIServerIsAnswered()
	in.kubectl("", "diff", "--server-side", "--kustomize", overlay) // fails if applying again would drop a CA

	must(t, keyfill.Stop())
	in.kubectl("", "delete", "--kustomize", overlay, "--timeout", "2m")
	in.expectNoAPIService()
}
