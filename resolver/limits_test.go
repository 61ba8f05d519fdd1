package resolver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyfill/keyfill/resolver/internal/answer"
	"github.com/keyfill/keyfill/resolver/ref"
	"github.com/keyfill/keyfill/resolver/store"
)

// sizedStore has the same secret at every path, and takes a millisecond to decode it.
type sizedStore struct {
	folderStore
	payload         []byte
	calls, decoding atomic.Int64
	crowded         atomic.Bool
}

func (s *sizedStore) Read(ctx context.Context, _, _ string) (store.Secret, error) {
	s.calls.Add(1)
	payload, err := answer.Read(ctx, bytes.NewReader(s.payload), maxBytes)
	if s.decoding.Add(1) > 4 {
		s.crowded.Store(true)
	}
	defer s.decoding.Add(-1)
	time.Sleep(time.Millisecond)
	return store.FromPayload(payload), err
}

func sourcesUnder(prefix string, count int) (sources []ref.Source) {
	for i := range count {
		sources = append(sources, at(fmt.Sprint(prefix, i)))
	}
	return sources
}

func TestReadsStopAtTheLimitOnBytes(t *testing.T) {
	for name, tc := range map[string]struct {
		sources     []ref.Source
		size, calls int
		err         error
	}{
		"200 of 64 KiB":      {sourcesUnder("a", 200), 64 << 10, 200, nil},
		"200 of 900 KB":      {sourcesUnder("a", 200), 900_000, 19 + 2*namespaceCalls, ref.ErrTooLarge},
		"a folder of those":  {[]ref.Source{at("app/*")}, 900_000, 19 + 2*namespaceCalls, ref.ErrTooLarge},
		"two folders of 150": {[]ref.Source{at("a/*"), at("b/*")}, 1, 150, ref.ErrTooLarge},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &sizedStore{payload: make([]byte, tc.size)}
			for i := range 150 {
				s.names = append(s.names, fmt.Sprint(i))
			}
			r := New(configOf(s, allowAll))
			defer r.Close()
			reads := r.Read(t.Context(), tenant("ns", nil), tc.sources, Options{})
			time.Sleep(readTimeout)
			for _, source := range tc.sources {
				if _, err := reads.Lookup(source); !errors.Is(err, tc.err) {
					t.Fatalf("%s: got %v, want %v", name, err, tc.err)
				}
			}
			if got := s.calls.Load(); got > int64(tc.calls) {
				t.Errorf("%s: got %d reads, want at most %d", name, got, tc.calls)
			}
		})
	}
}

func TestFewLargeObjectsAndAnswersAreHeldAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &sizedStore{payload: make([]byte, smallBytes)}
		r := New(configOf(s, allowAll))
		defer r.Close()
		var holding atomic.Int64
		var wg sync.WaitGroup
		for i := range 20 {
			sources := sourcesUnder(fmt.Sprint(i, "/"), 2)
			wg.Go(func() {
				after := r.Evaluate(t.Context(), tenant(fmt.Sprint(i), nil), sources, Options{}, func(reads Reads) {
					defer holding.Add(-1)
					if held, got := holding.Add(1), reads.Result(sources[0]); held > 3 || len(got.Secret.RevealPayload()) != smallBytes {
						t.Errorf("%d objects are held, and one has the error %v", held, got.Err)
					}
					time.Sleep(time.Second)
				})
				if after.Result(sources[0]).Secret.RevealPayload() != "" {
					t.Error("a value outlived its slot")
				}
			})
		}
		if wg.Wait(); s.crowded.Load() {
			t.Error("more than 4 large answers were decoded at once")
		}
	})
}

func TestManyHangingNamespacesLeaveSlotsForAnother(t *testing.T) {
	for floods, options := range map[int]Options{30: {}, 15: {Background: true}} {
		synctest.Test(t, func(t *testing.T) {
			r := New(configOf(&fakeStore{delay: func(path string) time.Duration {
				return time.Duration(strings.Count(path, "slow")) * time.Hour
			}}, allowAll))
			defer r.Close()
			var wg sync.WaitGroup
			for i := range floods {
				wg.Go(func() {
					r.Read(t.Context(), tenant(fmt.Sprint(i), nil), sourcesUnder(fmt.Sprint(i, "slow"), 32), options)
				})
				synctest.Wait()
			}
			asked := time.Now()
			if _, err := readOne(t.Context(), r, tenant("modest", nil), "db", options); err != nil || time.Since(asked) > 0 {
				t.Errorf("%+v: waited %s, and got %v", options, time.Since(asked), err)
			}
			wg.Wait()
		})
	}
}
