package inline_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keyfill/keyfill/cmd/keyfill/internal/migrate/inline"
)

const user = "<path:secret/data/db#user>"

func TestTextThatMayBeSecretStaysInData(t *testing.T) {
	var cases []conversion
	add := func(text, caution string) {
		cases = append(cases, conversion{
			name:     fmt.Sprint(len(cases)),
			manifest: secretWith("", fmt.Sprintf("data: {'true': %s}\nstringData: {b: %q}", encoded(strings.ReplaceAll(text, "@@", user)), user)),
			want:     texts{"true": strings.ReplaceAll(text, "@@", "app"), "b": "app"}, caution: caution,
		})
	}
	for _, text := range []string{
		"postgres://app:CANARY@db/@@", "user=@@ password=CANARY", `{"user":"@@","apiKey": "CANARY"}`, "secret: |\n  CANARY\nuser: @@",
		"<token>CANARY</token>@@", "login @@ password CANARY", "https://hooks.example.com/@@/CANARY0a1b2c3d4e5f",
		"-----BEGIN PRIVATE KEY-----\nCANARY\n@@", "@@/123e4567-e89b-12d3-a456-426614174000/CANARY",
	} {
		add(text, "may hold a credential")
	}
	add("\xff@@", "is binary")
	add("vault:8200/@@", "would read as a reference")
	add(strings.Repeat("text ", 20_000)+"@@", "too much room")
	for _, text := range []string{
		"postgres://app:@@@db:5432/shop?sslmode=require", "host: db\npassword: @@\n", `{"token":"@@"}`, "Authorization: Bearer @@",
		"https://keycloak:8443/@@", "<password>@@</password>", " \n@@", "<vault:a> <path:b> <other:c#d> <xs:e> @@",
	} {
		add(text, "")
	}
	expectConversions(t, cases)
}

func TestABlockThatStartsWithATabIsKept(t *testing.T) {
	out, _ := convert(t, secretWith("", fmt.Sprintf("stringData: {_a: %q}", "\t"+user+"\n")), inline.Options{})
	if got := fillManifest(t, out)["_a"]; got != "\tapp\n" {
		t.Errorf("got %q from:\n%s", got, out)
	}
}

func TestLiteralTextIsKeptOrRefused(t *testing.T) {
	fragments := []string{"<", ">", "!", "<!", "vault:", "x:", "a/b", "#c", "|", " ", "\n", "\r\n", "\t", "$", "{", "}", `"`, "'", ": ", "é", "pwd=1", "@@"}
	rapid.Check(t, func(t *rapid.T) {
		around := rapid.SliceOfN(rapid.SampledFrom(fragments), 0, 8)
		text := strings.Join(around.Draw(t, "before"), "") + "@@" + strings.Join(around.Draw(t, "after"), "")
		key := rapid.SampledFrom([]string{"a", "_a"}).Draw(t, "key")
		out, result := convert(t, secretWith("", fmt.Sprintf("stringData: {%s: %q}", key, strings.ReplaceAll(text, "@@", user))), inline.Options{})
		if out == "" {
			if len(result.Findings) != 1 || !strings.Contains(text, "<!") && !strings.Contains(text, "vault:") {
				t.Fatalf("refused with %v", result.Findings)
			}
		} else if got, want := fillManifest(t, out)[key], strings.ReplaceAll(text, "@@", "app"); got != want {
			t.Fatalf("got %q, want %q from:\n%s", got, want, out)
		}
	})
}
