package usage

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestLaterReleasesFieldsAreKeptWhileTheStateIsCarriedOn(t *testing.T) {
	d := deployment(nil, []corev1.EnvVar{keyOf("db", "x", false), keyOf("db", "y", false), keyOf("db", "z", false)})(0)
	key, same, rotated := testKey('k'), texts{"x": "1", "y": "1", "z": "1"}, texts{"x": "2", "y": "1", "z": "1"}
	plain := current(key.ID(), viewsOf(key, d, map[string]texts{"db": same})).String()
	written := strings.TrimSuffix(plain, "}}}") + `,"lease":7}},"canary":{"step":1}}`

	for name, secrets := range map[string]map[string]texts{"unchanged": {"db": same}, "waiting": {"db": rotated}, "deleted": nil} {
		if got := decide(key.ID(), parseState(written), viewsOf(key, d, secrets)).held.String(); got != written {
			t.Errorf("%s: got %s, want %s", name, got, written)
		}
	}
	summed, err := parseState(written).within(len(written) - 1)
	if err != nil || !strings.Contains(summed, `"sum"`) || !strings.HasSuffix(summed, `"lease":7}},"canary":{"step":1}}`) {
		t.Errorf("in the short form: got %s, %v", summed, err)
	}
	other := testKey('n')
	views := viewsOf(other, d, map[string]texts{"db": same})
	if got, want := decide(other.ID(), parseState(written), views).held.String(), current(other.ID(), views).String(); got != want {
		t.Errorf("a new baseline: got %s, want %s", got, want)
	}
}
