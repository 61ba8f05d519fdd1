package fill

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyfill/keyfill/internal/annotation"
)

var inlineAll = texts{annotation.Inline: "true"}

func must(t *testing.T) func(*corev1.Secret, error) *corev1.Secret {
	return func(secret *corev1.Secret, err error) *corev1.Secret {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return secret
	}
}

func wantData(t *testing.T, secret *corev1.Secret, want texts) {
	t.Helper()
	if got := dataOf(secret); !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMistakesInAnnotationsAreNamed(t *testing.T) {
	w := newWorld('k', texts{"db": `{"pw":"canary"}`})
	w.minRefresh = 10 * time.Second
	for _, tc := range []struct{ name, text, want string }{
		{"keyfill.io/form", "vault:db", "did you mean keyfill.io/from?"},
		{"date.keyfill.io/pw", "vault:db#pw", "did you mean data.keyfill.io/pw?"},
		{annotation.Watch, "db", "move it to a workload's own metadata"},
		{annotation.EnabledLabel, "true", "label of the namespace"},
		{annotation.Refresh, "60", "not an interval"},
		{annotation.Refresh, "1s", "write 10s or more"},
		{annotation.Inline, "pasword", `names the key "pasword"`},
		{annotation.Inline, " ", "is empty"},
		{annotation.From, "\n", "holds no reference"},
		{annotation.Data, "vault:db#pw", "not a YAML map"},
		{annotation.Data, "a: [vault:db]", "a list or a map"},
		{annotation.Data, "a: vault:db #pw", "as a comment"},
		{annotation.Data, "a/b: vault:db#pw", "line 1"},
		{annotation.Data, "ok: vault:db#pw", "given twice"},
		{annotation.Data, "a: vault:db#pw\n---\nb: vault:db#pw", "second YAML document"},
	} {
		_, err := w.write(nil, manifest(texts{"data.keyfill.io/ok": "vault:db#pw", tc.name: tc.text}, nil))
		if err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s: %q: got %v, want %q", tc.name, tc.text, err, tc.want)
		}
	}
}

func TestDataMapAsPeopleWriteIt(t *testing.T) {
	w := newWorld('k', texts{"db": `{"pw":"p"}`})
	for _, text := range []string{
		"007: vault:db#pw\non: vault:db#pw",
		"\ufeff---\r\n007: vault:db#pw # why\r\non: 'vault:db#pw'\r\n---\r\n",
		`{"007": "vault:db#pw", "on": "vault:db#pw"}`,
		"007: &pw vault:db#pw\non: *pw",
	} {
		wantData(t, must(t)(w.write(nil, manifest(texts{annotation.Data: text}, nil))), texts{"007": "p", "on": "p"})
	}
}

func TestOneRefusalListsSyntaxAndReadFailures(t *testing.T) {
	_, err := newWorld('k', texts{}).write(nil, manifest(
		texts{"data.keyfill.io/a": "vault:db#pw | tirm", "data.keyfill.io/b": "vault:gone#pw", annotation.Inline: "c"}, texts{"c": "<valt:db#pw>"}))
	for _, key := range []string{`key "a"`, `key "b"`, `key "c"`} {
		if err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%v lacks %s", err, key)
		}
	}
}

func TestApplyingAgainOutlivesTheStoresConfiguration(t *testing.T) {
	w := newWorld('k', texts{"db": `{"pw":"p"}`})
	written := manifest(texts{annotation.Inline: "true", "data.keyfill.io/b": "vault:db#pw", annotation.Refresh: "5s"}, texts{"a": "<vault:db#pw>"})
	live := must(t)(w.write(nil, written))
	w = w.down()
	w.syntax.Stores, w.minRefresh = nil, time.Hour
	if again := must(t)(w.write(live, written)); !identical(again, live) {
		t.Errorf("got %v, want %v", again, live)
	}
}

func TestLostHashKeyLosesNothing(t *testing.T) {
	written := manifest(inlineAll, texts{"url": "db://<vault:db#pw>@host"})
	live := must(t)(newWorld('k', texts{"db": `{"pw":"one"}`}).write(nil, written))
	later := newWorld('x', texts{"db": `{"pw":"second"}`})

	for name, old := range map[string]*corev1.Secret{"update": live, "restore": nil} {
		next := map[string]*corev1.Secret{"update": written, "restore": live}[name]
		if got := must(t)(later.down().write(old, next)); !identical(got, live) {
			t.Errorf("%s: got %v, want %v", name, got, live)
		}
	}
	wantData(t, must(t)(later.refresh(live)), texts{"url": "db://second@host"})

	// An export whose placeholder was put back must not be taken for a restore.
	edited := manifest(live.Annotations, texts{"url": "db://<vault:db#pw>@host"})
	wantData(t, must(t)(later.write(nil, edited)), texts{"url": "db://second@host"})
}

func TestWritesThatBypassedAdmissionAreRepaired(t *testing.T) {
	w := newWorld('k', texts{"db": `{"pw":"p"}`})
	live := must(t)(w.write(nil, manifest(texts{annotation.Inline: "true", "data.keyfill.io/b": "vault:db#pw"}, texts{"a": "<vault:db#pw>"})))
	live.Data["a"], live.Data["b"] = []byte("<vault:db#pw>"), []byte("edited")
	wantData(t, must(t)(w.refresh(live)), texts{"a": "p", "b": "p"})
}

func TestStoredValuesAreNeverScanned(t *testing.T) {
	w := newWorld('k', texts{"outer": `{"pw":"<vault:inner#pw>"}`, "inner": `{"pw":"canary"}`})
	live := must(t)(w.write(nil, manifest(texts{annotation.From: "vault:outer"}, nil)))
	next := live.DeepCopy()
	next.Annotations[annotation.Inline] = "true"
	next.Data["a"], next.Data["escaped"] = []byte("<vault:outer#pw>"), []byte("<!vault:inner#pw>")
	live = must(t)(w.refresh(must(t)(w.write(live, next))))
	wantData(t, live, texts{"pw": "<vault:inner#pw>", "a": "<vault:inner#pw>", "escaped": "<vault:inner#pw>"})
}

func TestRemovedReferenceUncoversFrom(t *testing.T) {
	w := newWorld('k', texts{"base": `{"a":"base"}`, "over": `{"a":"over"}`})
	live := must(t)(w.write(nil, manifest(texts{annotation.From: "vault:base", "data.keyfill.io/a": "vault:over#a"}, nil)))
	next := live.DeepCopy()
	delete(next.Annotations, "data.keyfill.io/a")
	wantData(t, must(t)(w.write(live, next)), texts{"a": "base"})
}

func TestReplaceDropsTheAuthorsKeysAndKeepsOthers(t *testing.T) {
	w := newWorld('k', texts{"db": `{"pw":"p"}`})
	refers := texts{"data.keyfill.io/pw": "vault:db#pw"}
	live := must(t)(w.write(nil, manifest(refers, texts{"authors": "1", "others": "2"})))
	live.ManagedFields = []metav1.ManagedFieldsEntry{
		{Manager: "author", FieldsV1: metav1.NewFieldsV1(`{"f:data":{"f:authors":{}},"f:metadata":{"f:annotations":{"f:data.keyfill.io/pw":{}}}}`)},
		{Manager: "other", FieldsV1: metav1.NewFieldsV1(`{"f:data":{"f:others":{}}}`)},
	}
	wantData(t, must(t)(w.write(live, manifest(refers, nil))), texts{"pw": "p", "others": "2"})

	// The other writer starts from the live object, and may remove its own key.
	next := live.DeepCopy()
	delete(next.Data, "others")
	wantData(t, must(t)(w.write(live, next)), texts{"pw": "p", "authors": "1"})
}

func TestEveryTypeIsCheckedAfterTheFill(t *testing.T) {
	w := newWorld('k', texts{"db": `{"text":"canary","empty":""}`})
	for kind, data := range map[corev1.SecretType]string{
		corev1.SecretTypeTLS:              "tls.crt: vault:db#text",
		corev1.SecretTypeDockerConfigJson: ".dockerconfigjson: vault:db#text",
		corev1.SecretTypeDockercfg:        ".dockercfg: vault:db#text",
		corev1.SecretTypeSSHAuth:          "ssh-privatekey: vault:db#empty",
		corev1.SecretTypeBasicAuth:        "other: vault:db#text",
	} {
		secret := manifest(texts{annotation.Data: data}, nil)
		secret.Type = kind
		if _, err := w.write(nil, secret); err == nil || !strings.Contains(err.Error(), string(kind)) || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s: got %v", kind, err)
		}
	}
}

func TestAccessIsCheckedWhereAReplyCouldTellOfAValue(t *testing.T) {
	w := newWorld('k', texts{"db": `{"pw":"p"}`})
	written := manifest(inlineAll, texts{"a": "<vault:db#pw>"})
	live := must(t)(w.write(nil, written))
	for name, tc := range map[string]struct {
		old, next *corev1.Secret
		want      bool
	}{
		"create":                {nil, written, true},
		"restore":               {nil, live, true},
		"a guess at a restore":  {nil, manifest(live.Annotations, texts{"a": "guess"}), true},
		"new reference":         {live, manifest(inlineAll, texts{"a": "<vault:db#other>"}), true},
		"same references":       {live, written, false},
		"another writer's key":  {live, manifest(live.Annotations, texts{"a": "p", "b": "x"}), false},
		"no reference anywhere": {nil, manifest(inlineAll, texts{"a": "x"}), false},
	} {
		if p, _ := planFill(w.terms, change{old: tc.old, next: tc.next}); p.needsAccess != tc.want {
			t.Errorf("%s: needsAccess = %v", name, p.needsAccess)
		}
	}
}

func TestAVariableNeverGetsANUL(t *testing.T) {
	clean, binary := newWorld('k', texts{"env": "a", "file": "a\x00"}), newWorld('k', texts{"env": "a\x00", "file": "a\x00"})
	written := manifest(texts{annotation.Data: "env.A: vault:env\nfile.a: vault:file"}, nil)
	live := must(t)(clean.run(change{next: written, companion: true}))

	_, onCreate := binary.run(change{next: written, companion: true})
	_, onRefresh := binary.refresh(live)
	for _, err := range []error{onCreate, onRefresh} {
		if failed, ok := errors.AsType[*KeyError](err); !ok || failed.Key != "env.A" || !errors.Is(err, errNUL) {
			t.Errorf("got %v, want a fault of env.A", err)
		}
	}
	// In any other Secret, such a key is no variable.
	must(t)(binary.write(nil, written))
}

func TestAnOmittedKeyIsNotForgottenUnderAnotherHashKey(t *testing.T) {
	for _, keys := range []string{"true", "url"} {
		written := manifest(texts{annotation.Inline: keys}, texts{"url": "db://<vault:db#pw | optional>", "plain": "x"})
		backup := must(t)(newWorld('k', texts{}).write(nil, written))
		w := newWorld('x', texts{"db": `{"pw":"p"}`})
		live := must(t)(w.down().write(nil, backup))
		if !identical(live, backup) {
			t.Errorf("the restore gave %v", live)
		}
		live = must(t)(w.write(live, annotated(live, annotation.DataPrefix+"b", "vault:db#pw")))
		s, _ := parseState(live.Annotations[annotation.State])
		_, polling := sourcesOf(w.terms, spec{}, s)
		if _, err := w.refresh(live); !errors.Is(err, errSealedTemplate) || !errors.Is(polling, errSealedTemplate) {
			t.Errorf("a refresh gave %v, and its sources %v", err, polling)
		}
		wantData(t, must(t)(w.refresh(must(t)(w.write(live, written)))), texts{"url": "db://p", "plain": "x"})
	}
}
