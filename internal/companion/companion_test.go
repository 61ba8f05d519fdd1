package companion

import (
	"testing"

	"github.com/keyfill/keyfill/internal/podref"
)

var sampleRefs = podref.Read(map[string]string{"env.keyfill.io/PW": "s:db", "file.keyfill.io/a.conf": "pw=<s:db>", "other": "x"})

// Running Pods refer to this name and these keys. The name was worked out with Python's hashlib.
func TestCompanionFormatIsPinned(t *testing.T) {
	got := unfilled("ns", sampleRefs)
	if got.Name != "keyfill-f3480aee74370a58741c" || got.Annotations["keyfill.io/data"] != `{"env.PW":"s:db","file.a.conf":"pw=<s:db>"}` || got.Labels["keyfill.io/companion"] != "true" {
		t.Errorf("got %+v", got.ObjectMeta)
	}
}
