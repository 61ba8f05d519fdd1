package fill

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyfill/keyfill/internal/annotation"
)

func TestRefreshSurvivesReinvocation(t *testing.T) {
	live, err := newWorld(1, texts{"db": "one"}).write(nil,
		manifest(texts{annotation.DataPrefix + "a": "vault:db", annotation.Inline: "b"}, texts{"b": "x<vault:db>"}))
	if err != nil {
		t.Fatal(err)
	}
	rotated := newWorld(1, texts{"db": "three"})
	refreshed, err := rotated.refresh(live)
	if err != nil {
		t.Fatal(err)
	}
	again, err := rotated.down().run(change{old: live, next: refreshed, manager: annotation.FieldManager})
	if err != nil || !identical(again, refreshed) {
		t.Errorf("got %v and the error %v, want %v", dataOf(again), err, dataOf(refreshed))
	}

	refreshed.Data["a"] = []byte("edited")
	edit := change{old: live, next: refreshed, manager: annotation.FieldManager}
	wantData(t, must(t)(rotated.run(edit)), texts{"a": "three", "b": "xthree"})
	if p, _ := planFill(rotated.terms, edit); !p.needsAccess {
		t.Error("an edit under keyfill's name has the store read with no access check")
	}
}

func TestUpdateSurvivesReinvocation(t *testing.T) {
	inline := texts{annotation.Inline: "true"}
	live, err := newWorld(1, texts{"db": "one"}).write(nil, manifest(inline, texts{"a": "x<vault:db>"}))
	if err != nil {
		t.Fatal(err)
	}
	w := newWorld(1, texts{"db": "two", "same": "one", "tricky": "<vault:db>"})
	for name, update := range map[string]struct{ annotations, data texts }{
		"a new template":          {inline, texts{"a": "y<vault:db>"}},
		"one with the same value": {inline, texts{"a": "x<vault:same>"}},
		"a value like a template": {inline, texts{"a": "<vault:tricky>"}},
		"an absent optional":      {inline, texts{"a": "x<vault:db>", "b": "<vault:none | optional>", "c": "z<vault:none | optional>"}},
		"force-refresh":           {texts{annotation.Inline: "true", annotation.ForceRefresh: "1"}, texts{"a": "x<vault:db>"}},
		"a further reference":     {texts{annotation.Inline: "true", annotation.DataPrefix + "b": "vault:db"}, texts{"a": "x<vault:db>"}},
	} {
		first, err := w.write(live, manifest(update.annotations, update.data))
		if err != nil {
			t.Fatal(name, err)
		}
		if second, err := w.write(live, first); err != nil || !identical(second, first) {
			t.Errorf("%s: got %v and the error %v, want %v", name, second, err, first)
		}
	}
}

func TestAnOldExportKeepsTheTemplateAndTheNewValue(t *testing.T) {
	export, err := newWorld(1, texts{"db": "one"}).write(nil, manifest(texts{annotation.Inline: "true"}, texts{"a": "x<vault:db>"}))
	if err != nil {
		t.Fatal(err)
	}
	w := newWorld(1, texts{"db": "two"})
	live, err := w.refresh(export)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := w.down().write(live, export); err != nil || !identical(got, live) {
		t.Errorf("got %v and the error %v, want %v", got, err, live)
	}
}

// meddled is a Secret after a webhook that trims values and adds a key.
func meddled(secret *corev1.Secret) *corev1.Secret {
	out := secret.DeepCopy()
	for key, value := range out.Data {
		out.Data[key] = bytes.TrimSpace(value)
	}
	out.Data["added"] = []byte("x")
	return out
}

// send puts a request through a webhook that meddles before each of keyfill's two calls.
func (w world) send(live *corev1.Secret, r request) (*corev1.Secret, error) {
	next := meddled(annotated(live, annotation.Request, encodeRequest(r, live.ResourceVersion)))
	first, err := w.run(change{old: live, next: next, manager: annotation.FieldManager, request: pendingRequest(live, next)})
	if err != nil {
		return nil, err
	}
	return w.run(change{old: live, next: meddled(first), manager: annotation.FieldManager})
}

func TestRequestsGetThroughAnotherWebhook(t *testing.T) {
	written := manifest(texts{annotation.DataPrefix + "a": "vault:app/db#pw", annotation.Inline: "b"}, texts{"b": "x<vault:app/db#pw>"})
	one, two := serving(1, `one\n`), serving(2, `two\n`)
	live := must(t)(two.send(must(t)(one.write(nil, written)), refill{unrecorded: true}))
	wantData(t, live, texts{"a": "two\n", "b": "xtwo\n", "added": "x"})
	if got := Summarize("ns", live.Annotations).Unrecorded; !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("the unrecorded keys are %q", got)
	}
	wantData(t, must(t)(one.send(live, manualRefresh{})), texts{"a": "one\n", "b": "xone\n", "added": "x"})
	wantData(t, must(t)(two.send(written, refill{})), dataOf(live))

	for name, w := range map[string]world{"the same hash key": two.down(), "another": newWorld('x', nil)} {
		noted := must(t)(w.send(must(t)(w.send(live, fault{"why"})), acknowledge{}))
		wantData(t, noted, dataOf(live))
		if noted.Annotations[annotation.Error] != "why" || Summarize("ns", noted.Annotations).Unrecorded != nil {
			t.Errorf("%s: got %q", name, noted.Annotations)
		}
	}
	if unfilled := must(t)(two.down().send(written, fault{"why"})); unfilled.Annotations[annotation.Error] != "why" {
		t.Errorf("a Secret that was never filled got %q", unfilled.Annotations)
	}
}

func TestARequestBringsInNoReferenceUnchecked(t *testing.T) {
	w := newWorld('k', texts{"db": "p", "root": "canary"})
	live := must(t)(w.write(nil, manifest(inlineAll, texts{"a": "<vault:db>"})))
	next := manifest(live.Annotations, texts{"a": "<vault:root>", "b": "<vault:root>"})
	for _, r := range []request{refill{}, manualRefresh{}, fault{"why"}, acknowledge{}, question{[]byte("1")}, &Answer{}} {
		c := change{old: live, next: next, request: r}
		if p, _ := planFill(w.terms, c); !p.needsAccess {
			wantData(t, must(t)(w.run(c)), texts{"a": "p"})
		}
	}
}

func TestATemplateThatAnotherWebhookBrokeIsAFault(t *testing.T) {
	w, written := newWorld('k', texts{"db": "one\n"}), manifest(inlineAll, texts{"a": "x<vault:db>"})
	filled := must(t)(w.write(nil, written))
	for name, live := range map[string]*corev1.Secret{"last word": meddled(filled), "reinvoked": must(t)(w.write(nil, meddled(filled)))} {
		wantData(t, live, texts{"a": "xone", "added": "x"})
		if _, err := w.refresh(live); !errors.Is(err, errEditedTemplate) {
			t.Errorf("%s: got %v", name, err)
		}
		if got := must(t)(w.refresh(must(t)(w.write(live, written)))); string(got.Data["a"]) != "xone\n" {
			t.Errorf("%s: applying again gave %q", name, got.Data)
		}
	}
	wantData(t, must(t)(w.down().write(filled, meddled(filled))), texts{"a": "xone\n", "added": "x"})

	for _, key := range []string{"a", "new"} {
		updated := must(t)(w.write(filled, manifest(inlineAll, texts{key: "y<vault:db>"})))
		if _, err := w.write(filled, meddled(updated)); !errors.Is(err, errAltered) {
			t.Errorf("an update of %q gave %v", key, err)
		}
	}
}
