package fill

import (
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/proptest"
)

func TestMain(m *testing.M) {
	proptest.Seed(1000)
	os.Exit(m.Run())
}

var (
	anyText     = rapid.OneOf(rapid.StringN(0, 8, -1), rapid.SampledFrom([]string{"<vault:db#a>", "<!vault:db#a>", ">", "\r\n"}))
	anyTemplate = rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{
			"<vault:db#a>", "<path:db#b | base64encode>", "<vault:db#c | optional>", `<vault:db#c | default "x > y">`,
			"${vault:db#b}", "<!vault:db#a>", " text ", "\xff\x00", "\r\n", `<xs:e ref="#a">`, "é",
		}), 0, 6).Draw(t, "parts"), "")
	})
	anyWorld = rapid.Custom(func(t *rapid.T) world {
		fields := texts{"a": anyText.Draw(t, "a"), "b": anyText.Draw(t, "b")}
		if rapid.Bool().Draw(t, "has c") {
			fields["c"] = anyText.Draw(t, "c")
		}
		payload, _ := json.Marshal(fields)
		return newWorld('k', texts{"db": string(payload)})
	})
	anyAnnotations = rapid.SampledFrom([]texts{
		inlineAll,
		{annotation.Inline: "true", annotation.From: "vault:db"},
		{annotation.Inline: "true", "data.keyfill.io/z": "<vault:db#a>:<vault:db#c | optional>"},
	})
)

func TestTemplateRebuiltFromStateIsTheOriginal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, template := anyWorld.Draw(t, "world"), anyTemplate.Draw(t, "template")+"<vault:db#a>"
		live, err := w.write(nil, manifest(inlineAll, texts{"x": template}))
		if err != nil {
			t.Fatal(err)
		}
		previous, _ := historyOf(w.key, live)
		if rebuilt, ok := previous.template(w.key, "x"); !ok || rebuilt != template {
			t.Fatalf("got %q, want %q", rebuilt, template)
		}
		if strings.Contains(live.Annotations[annotation.State], " text ") {
			t.Fatalf("the state holds the text around a placeholder: %s", live.Annotations[annotation.State])
		}
	})
}

func TestFillingTwiceEqualsFillingOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := anyWorld.Draw(t, "world")
		written := manifest(anyAnnotations.Draw(t, "annotations"), texts{"x": anyTemplate.Draw(t, "x"), "y": anyTemplate.Draw(t, "y")})
		live, err := w.write(nil, written)
		if err != nil {
			t.Fatal(err)
		}
		for name, c := range map[string]change{
			"reinvocation": {next: live}, "empty update": {old: live, next: live}, "replace": {old: live, next: written},
		} {
			if again, err := w.down().run(c); err != nil || !identical(again, live) {
				t.Fatalf("%s: got %v, %v; want %v", name, again, err, live)
			}
		}
		if again, err := w.refresh(live); err != nil || !identical(again, live) {
			t.Fatalf("refresh: got %v, %v; want %v", again, err, live)
		}
	})
}

func TestRefreshEqualsAFreshFill(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		written := manifest(anyAnnotations.Draw(t, "annotations"), texts{"a": anyTemplate.Draw(t, "a")})
		live, err := anyWorld.Draw(t, "first").write(nil, written)
		for range 3 {
			if err != nil {
				t.Fatal(err)
			}
			w := anyWorld.Draw(t, "rotated")
			fresh, _ := w.write(nil, written)
			if live, err = w.refresh(live); err != nil || !sameData(live.Data, fresh.Data) {
				t.Fatalf("got %v, %v; want %v", live, err, fresh)
			}
		}
	})
}

func TestTextWithNoReferencePassesThrough(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.ReplaceAll(string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")), ":", "") + `<a href="https://x/#y">`
		live, err := newWorld('k', nil).write(nil, manifest(inlineAll, texts{"x": text}))
		if err != nil || !maps.Equal(dataOf(live), texts{"x": text}) || !maps.Equal(live.Annotations, inlineAll) {
			t.Fatalf("got %v, %v", live, err)
		}
	})
}
