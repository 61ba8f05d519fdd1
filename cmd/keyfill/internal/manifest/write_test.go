package manifest

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"
)

func TestBlocksKeepTheirTextWhenWrittenAgain(t *testing.T) {
	type object struct {
		Items []map[string]string `json:"items"`
	}
	rapid.Check(t, func(r *rapid.T) {
		header := rapid.SampledFrom([]string{"|2", "|2-", "|2+", ">2", ">2-", ">2+"}).Draw(r, "header")
		lines := rapid.SliceOfN(rapid.SampledFrom([]string{"", "a", "  b", "\tc", "d ", "# e"}), 1, 5).Draw(r, "lines")
		text := "apiVersion: v1\nkind: Thing\nitems:\n- k: " + header + "\n    " + strings.Join(lines, "\n    ") + "\n"
		var want, decoded, written object
		in, err := Parse(Stdin, []byte(text))
		if err != nil || len(in.Held) != 1 || yaml.Unmarshal([]byte(text), &want) != nil {
			r.Fatalf("%q does not parse", text)
		}
		again, err := Marshal(in.Held[0].Node)
		if err != nil || yaml.Unmarshal(again, &written) != nil || in.Held[0].Decode(&decoded) != nil ||
			written.Items[0]["k"] != want.Items[0]["k"] || decoded.Items[0]["k"] != want.Items[0]["k"] {
			r.Fatalf("%q: wrote %q and decoded %q, want %q", text, again, decoded, want)
		}
	})
}
