package charset_test

import (
	"testing"

	"github.com/keyfill/keyfill/internal/charset"
)

func TestDecode(t *testing.T) {
	for raw, want := range map[string]string{
		"": "", "a": "a", "aé\ufffd": "aé\ufffd", "\ufeffaé": "aé", "a\xe9": "a\xe9", "\ufeffa\xe9": "a\xe9",
		"\xff\xfea\x00\xe9\x00": "aé", "\xfe\xff\x00a\x00\xe9": "aé", "a\x00\xe9\x00": "aé", "\x00a\x00\xe9": "aé",
		"\xff\xfe\x3d\xd8\x11\xdd": "🔑", "\xff\xfe\xfd\xff": "\ufffd", "\xfe\xff\xff\xfd": "\ufffd",
	} {
		if got, err := charset.Decode([]byte(raw)); err != nil || string(got) != want {
			t.Errorf("%q: got %q, %v, want %q", raw, got, err, want)
		}
	}
	for _, broken := range []string{"\xff\xfea\x00b", "\xff\xfea\x00\x00\xd8", "\xff\xfe\xfd\xff\x00\xd8", "\x00a\xdc\x00\x00b"} {
		if got, err := charset.Decode([]byte(broken)); err == nil {
			t.Errorf("%q: got %q, want an error", broken, got)
		}
	}
}
