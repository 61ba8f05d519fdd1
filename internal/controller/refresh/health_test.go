package refresh

import (
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keyfill/keyfill/internal/metrics"
)

func TestAStoreThatCannotBePolledAgesUntilItsSecretsAreGoneOrLocated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &Refresher{poller: newPoller(nil, nil)}
		expect := func(want map[string]metrics.StoreHealth) {
			t.Helper()
			if got := r.StoreHealth(); !maps.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		a, b := types.NamespacedName{Name: "a"}, types.NamespacedName{Name: "b"}
		for range 4 {
			for _, name := range []types.NamespacedName{a, b} {
				r.health.note(name, condition{downStore: "vault", interval: time.Minute})
			}
			time.Sleep(time.Minute)
		}
		expect(map[string]metrics.StoreHealth{"vault": {Age: 4 * time.Minute, Late: 2, Overdue: 2}})

		r.health.note(b, condition{downStore: "other", interval: time.Minute})
		expect(map[string]metrics.StoreHealth{"vault": {Age: 4 * time.Minute, Late: 1, Overdue: 1}, "other": {}})

		r.health.note(a, condition{})
		r.health.note(b, condition{interval: time.Minute})
		expect(nil)
	})
}
