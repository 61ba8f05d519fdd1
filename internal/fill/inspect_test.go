package fill

import (
	"reflect"
	"testing"

	"github.com/keyfill/keyfill/internal/annotation"
)

func TestDescribeFindsTheSourcesOfEveryForm(t *testing.T) {
	w := newWorld(1, texts{"a": `{"x":"1"}`, "b": `{"y":"2"}`, "c": `{"z":"3"}`})
	live, err := w.write(nil, manifest(texts{
		annotation.From: "vault:a\npath:b", annotation.DataPrefix + "url": "<vault:a#x>/<vault:c>",
		annotation.AVPPath: "c", annotation.Inline: "true",
	}, texts{"avp": "<z>", "bank": "vault:b#y#7", "absent": "<vault:d | optional>", "literal": "text"}))
	if err != nil {
		t.Fatal(err)
	}
	want := &Description{Filled: true, Sources: []string{"vault:a", "vault:b", "vault:b##7", "vault:c", "vault:d"}, Keys: map[string][]string{
		"x": {"vault:a", "vault:b"}, "y": {"vault:a", "vault:b"}, "url": {"vault:a", "vault:c"},
		"avp": {"vault:c"}, "bank": {"vault:b##7"}, "absent": {"vault:d"},
	}}
	if got := Describe(w.syntax, "ns", live.Annotations); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := Describe(w.syntax, "mirror", live.Annotations); got != nil {
		t.Errorf("another namespace's copy is described as %+v", got)
	}
	live.Annotations[annotation.From] = "vault:c"
	if Describe(w.syntax, "ns", live.Annotations).Filled {
		t.Error("a reference that changed behind keyfill's back counts as filled")
	}
}
