package fill

import (
	"testing"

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
	if edited, err := rotated.down().run(change{old: live, next: refreshed, manager: annotation.FieldManager}); err != nil || dataOf(edited)["a"] != "one" {
		t.Errorf("an edit under keyfill's name gave %v and the error %v", dataOf(edited), err)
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
