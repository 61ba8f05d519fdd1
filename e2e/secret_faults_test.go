package e2e

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyfill/keyfill/internal/admit"
)

// addDataWebhook trims every value of a Secret, and writes the version that it saw to the key "seen".
// The API server calls webhooks in the order of their names, so "earlier" comes before keyfill and "later" after.
func (f *fixture) addDataWebhook(name, reinvocation string) {
	f.t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var secret corev1.Secret
		if json.NewDecoder(r.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &secret) != nil {
			return
		}
		data := map[string][]byte{}
		for key, value := range secret.Data {
			data[key] = bytes.TrimSpace(value)
		}
		data["seen"] = []byte("v" + secret.ResourceVersion)
		review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if patch := admit.PatchMap("/data", secret.Data, data); len(patch) > 0 {
			review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
			review.Response.Patch, _ = json.Marshal(patch)
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	f.t.Cleanup(server.Close)
	ca, _ := json.Marshal(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	f.apply(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: %s-$NS}, webhooks: [{
  name: data.example.com, admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Ignore, reinvocationPolicy: %s,
  clientConfig: {url: %q, caBundle: %s}, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}},
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE]}]}]}`, name, reinvocation, server.URL, ca))
	f.eventually(func() error {
		probe, err := f.client.CoreV1().Secrets(f.ns).Create(f.t.Context(), f.secret("probe", nil), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && probe.Data["seen"] == nil {
			return errors.New("the API server does not call the other webhook yet")
		}
		return err
	})
}

// awaitBesideSeen is awaitData for the Secret db, which the data webhook has written to.
func (f *fixture) awaitBesideSeen(want fields) {
	f.t.Helper()
	f.eventually(func() error {
		secret := f.getSecret("db")
		delete(secret.Data, "seen")
		return hasData(secret, want)
	})
}

func (f *fixture) expectNoMoreWrites(name string) {
	f.t.Helper()
	f.awaitRefreshes(name)
	settled := f.getSecret(name)
	f.awaitRefreshes(name)
	f.expectUnwritten(settled)
}

func TestAnotherWebhookThatChangesData(t *testing.T) {
	t.Parallel()
	for _, other := range []struct {
		name, reinvocation string
		hasLastWord        bool
	}{{"earlier", "Never", false}, {"earlier", "IfNeeded", false}, {"later", "Never", false}, {"later", "IfNeeded", true}} {
		t.Run(other.name+other.reinvocation, func(t *testing.T) {
			f := parallel(t)
			f.addDataWebhook(other.name, other.reinvocation)
			holding := func(password string) fields { return fields{"password": password, "url": "db://" + password} }
			f.putVault("db", fields{"password": value("one")})
			f.create(f.withData(f.secret("db", annotations{"keyfill.io/inline": "true", "data.keyfill.io/password": dbPassword}),
				fields{"url": "db://<" + dbPassword + ">"}))
			f.putVault("db", fields{"password": value("two")})
			f.awaitBesideSeen(holding(value("two")))

			f.deleteInVault("db")
			f.awaitFault("db", "not found")
			f.putVault("db", fields{"password": value("three") + "\n"})
			if other.hasLastWord {
				f.awaitBesideSeen(holding(value("three")))
				f.awaitFault("db", "admission webhook")
				f.expectNoMoreWrites("db")
				return
			}
			f.awaitBesideSeen(holding(value("three") + "\n"))
			f.putVault("db", fields{"password": value("four") + "\n"})
			f.awaitBesideSeen(holding(value("four") + "\n"))
			f.awaitFault("db", "")
			f.expectNoMoreWrites("db")
		})
	}
}

func TestHeldValueOutlastsANewReference(t *testing.T) {
	f := parallel(t)
	f.putVault("db", fields{"password": value("one")})
	f.putVault("api", fields{"token": value("token")})
	f.create(f.secret("db", annotations{"data.keyfill.io/password": dbPassword + " | default none"}))
	f.deleteInVault("db")
	f.awaitFault("db", "the last value stays")

	want := fields{"password": value("one"), "token": value("token")}
	f.must(hasData(f.mustPatch("db", annotating("data.keyfill.io/token", "vault:secret/$NS/api#token")), want))
	f.expectWarning(`key "password"`, "the last value stays")
	f.awaitRefreshes("db")
	f.must(hasData(f.getSecret("db"), want))
	f.awaitFault("db", "the last value stays")
}
