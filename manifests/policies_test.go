package manifests_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keyfill/keyfill/hack/cluster"
)

func TestWarningWhereASecretWillNotBeFilled(t *testing.T) {
	cluster.SkipIfShort(t)
	u, err := newUser()
	must(t, err)
	const command = "kubectl label --overwrite namespace plain keyfill.io/enabled=true"
	for _, c := range []struct {
		name   string
		secret *corev1.Secret
		want   string
	}{
		{"annotated", secret(plain, pairs{from: "aws:x"}, ""), command},
		{"a mistyped annotation", secret(plain, pairs{"dat.keyfill.io/x": "aws:x"}, ""), command},
		{"filled before", secret(plain, pairs{from: "aws:x", state: filledIn(plain)}, "old"), command},
		{"huge", huge(secret(plain, pairs{from: "aws:x", state: filledIn(plain)}, "old")), command},
		{"label is false", secret(disabled, pairs{from: "aws:x"}, ""), "namespace disabled keyfill.io/enabled=true"},
		{"keyfill's namespace", secret(own, pairs{from: "aws:x"}, ""), "never fills Secrets in its own namespace"},
		{"plain", secret(plain, nil, ""), ""},
		{"let go", secret(plain, pairs{state: filledIn(plain)}, "old"), ""},
		{"argocd-vault-plugin's", secret(plain, pairs{avpPath: "x"}, "old"), ""},
		{"a mirror", secret(plain, pairs{from: "aws:x", state: filledIn(enabled)}, "old"), ""},
	} {
		onCreate, err := u.create(t.Context(), c.secret)
		must(t, err)
		onUpdate, err := u.patch(t.Context(), c.secret, newLabel)
		must(t, err)
		equal(t, c.name+": warnings on update", onUpdate, onCreate)
		if c.want == "" {
			equal(t, c.name+": warnings", onCreate, nil)
		} else if len(onCreate) != 1 || !strings.Contains(onCreate[0], c.want) {
			t.Errorf("%s: got %q, want one warning with %q", c.name, onCreate, c.want)
		}
	}
	warnings, err := u.create(t.Context(), secret(enabled, pairs{from: "aws:x"}, ""))
	must(t, err)
	equal(t, "warnings where keyfill serves", warnings, []string{secretsEntry})
}

func TestFilledValuesSurviveTheLossOfTheLabel(t *testing.T) {
	cluster.SkipIfShort(t)
	u, err := newUser()
	must(t, err)
	filled := func(namespace, origin string) *corev1.Secret {
		return secret(namespace, pairs{from: "aws:x", state: filledIn(origin)}, "old")
	}
	for _, c := range []struct {
		name    string
		old     *corev1.Secret
		patch   string
		refused bool
	}{
		{"data changed", filled(plain, plain), newData, true},
		{"data removed", filled(plain, plain), noData, true},
		{"replaced without the state", filled(plain, plain), `{"data": null, "metadata": {"annotations": {"keyfill.io/state": null}}}`, true},
		{"filled by argocd-vault-plugin's annotation", secret(plain, pairs{avpPath: "x", state: filledIn(plain)}, "old"), newData, true},
		{"huge", huge(filled(plain, plain)), newData, true},
		{"label is false", filled(disabled, disabled), newData, true},
		{"keyfill's namespace", filled(own, own), newData, true},
		{"only metadata changed", filled(plain, plain), newAnnotation, false},
		{"only metadata changed, huge", huge(filled(plain, plain)), newLabel, false},
		{"reference removed too", filled(plain, plain), `{"data": null, "metadata": {"annotations": {"keyfill.io/from": null}}}`, false},
		{"all annotations removed too", filled(plain, plain), `{"data": null, "metadata": {"annotations": null}}`, false},
		{"never filled", secret(plain, pairs{from: "aws:x"}, ""), newData, false},
		{"plain", secret(plain, nil, ""), newData, false},
		{"a mirror", filled(plain, enabled), newData, false},
		{"a mirror from a namespace with a longer name", filled(plain, plain+"-2"), newData, false},
		{"still served", filled(enabled, enabled), newData, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			must(t, u.Create(t.Context(), c.old))
			_, err := u.patch(t.Context(), c.old, c.patch)
			if !c.refused {
				must(t, err)
				return
			}
			if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "remove the annotations") {
				t.Fatalf("got %v, want a 403 that names the fix", err)
			}
			// Flux deletes and recreates an object when it reads those words.
			equal(t, "says immutable", strings.Contains(err.Error(), "immutable"), false)
			equal(t, "suggests the label", strings.Contains(err.Error(), "kubectl label"), c.old.Namespace != own)
		})
	}
}
