package refresh

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keyfill/keyfill/resolver"
	"github.com/keyfill/keyfill/resolver/ref"
	"github.com/keyfill/keyfill/resolver/store"
)

type countingStore struct {
	calls atomic.Int64
	down  atomic.Bool
}

func (*countingStore) Canonical(path string) (string, error) { return path, nil }

func (s *countingStore) Read(context.Context, string, string) (store.Secret, error) {
	if s.calls.Add(1); s.down.Load() {
		return store.Secret{}, store.ErrUnavailable
	}
	return store.Secret{}, nil
}

// polling subscribes secrets Secrets, spread over paths paths, at one minute.
func polling(t *testing.T, s store.Store, secrets, paths int) *poller {
	t.Helper()
	r := resolver.New(resolver.Config{Stores: []resolver.StoreConfig{{
		Name: "s", Rules: []resolver.Rule{{Namespaces: []string{"*"}, Paths: []string{"**"}}},
		Open: func(string) (store.Store, error) { return s, nil },
	}}})
	t.Cleanup(r.Close)
	p := newPoller(r, func(types.NamespacedName) {})
	p.start(t.Context())
	for i := range secrets {
		target, err := r.Authorize(t.Context(), resolver.Tenant{Namespace: "ns"}, ref.Source{Store: "s", Path: fmt.Sprint(i % paths)}, true)
		if err != nil {
			t.Fatal(err)
		}
		p.subscribe(types.NamespacedName{Name: fmt.Sprint(i)}, target, time.Minute, 54*time.Second)
	}
	return p
}

func TestEachPathIsReadOncePerIntervalAndSpreadOverIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &countingStore{}
		polling(t, s, 1000, 100)
		time.Sleep(30 * time.Second)
		if got := s.calls.Load(); got < 20 || got > 80 {
			t.Errorf("%d of 100 reads fell in the first half of the interval", got)
		}
		time.Sleep(150 * time.Second)
		synctest.Wait()
		if got := s.calls.Load(); got != 300 {
			t.Errorf("got %d reads in three intervals, want 300", got)
		}
	})
}

func TestOutageShowsAsTheAgeOfTheLastGoodRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &countingStore{}
		r := &Refresher{poller: polling(t, s, 10, 2)}
		for _, step := range []struct {
			down    bool
			overdue int
		}{{false, 0}, {true, 2}, {false, 0}} {
			s.down.Store(step.down)
			time.Sleep(5 * time.Minute)
			if got := r.StoreHealth()["s"]; got.Overdue != step.overdue || got.Age >= 5*time.Minute != step.down {
				t.Errorf("down = %v: got %+v", step.down, got)
			}
		}
	})
}

// batchingStore fails each batch with err, and never has the path "0" in one.
type batchingStore struct {
	countingStore
	batches atomic.Int64
	err     error
}

func (*batchingStore) BatchSize() int { return 20 }

func (s *batchingStore) ReadBatch(_ context.Context, paths []string) (map[string]store.Secret, error) {
	s.batches.Add(1)
	found := map[string]store.Secret{}
	for _, path := range paths {
		found[path] = store.Secret{}
	}
	delete(found, "0")
	return found, s.err
}

func TestPollsAreBatchedWhereTheStoreAllowsIt(t *testing.T) {
	for name, tc := range map[string]struct {
		err              error
		down             bool
		batches, singles int64
	}{
		"batched":                {batches: 5, singles: 1},
		"batching is denied":     {err: store.ErrDenied, batches: 0, singles: 100},
		"batching is not served": {err: store.ErrUnavailable, batches: 5, singles: 100},
		"the store is down":      {err: store.ErrUnavailable, down: true, batches: 5, singles: 5},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &batchingStore{err: tc.err}
				s.down.Store(tc.down)
				polling(t, s, 1000, 100)
				time.Sleep(time.Minute)
				s.batches.Store(0)
				s.calls.Store(0)
				time.Sleep(time.Minute)
				if batches, singles := s.batches.Load(), s.calls.Load(); batches != tc.batches || singles != tc.singles {
					t.Errorf("got %d batches and %d single reads, want %d and %d", batches, singles, tc.batches, tc.singles)
				}
			})
		})
	}
}

// floodedStore answers for the path "shared", and hangs on every other.
type floodedStore struct{ countingStore }

func (s *floodedStore) Read(ctx context.Context, path, version string) (store.Secret, error) {
	if path != "shared" {
		<-ctx.Done()
		return store.Secret{}, store.ErrUnavailable
	}
	return s.countingStore.Read(ctx, path, version)
}

func TestThousandsOfPathsInOneNamespaceCostAnotherNoPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &floodedStore{}
		p := polling(t, s, 2000, 2000)
		target, err := p.resolver.Authorize(t.Context(), resolver.Tenant{Namespace: "ns"}, ref.Source{Store: "s", Path: "shared"}, true)
		if err != nil {
			t.Fatal(err)
		}
		p.subscribe(types.NamespacedName{Name: "of the flood"}, target, time.Minute, 54*time.Second)
		p.subscribe(types.NamespacedName{Namespace: "modest"}, target, time.Minute, 54*time.Second)
		time.Sleep(5 * time.Minute)
		if got := s.calls.Load(); got != 5 {
			t.Errorf("got %d polls in five intervals", got)
		}
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for the reads that still hang
	})
}
