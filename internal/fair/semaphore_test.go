package fair

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestFloodsLeaveRoomAndNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Limits{Total: 16, Each: 4, Shared: 8, Assured: 2})
		ctx, stop := context.WithCancel(t.Context())
		var got []int64
		for i := range 7 {
			var held atomic.Int64
			for range 100 {
				go func() {
					if release, ok := s.Acquire(ctx, fmt.Sprint(i), 1); ok {
						defer release()
						held.Add(1)
						<-ctx.Done()
					}
				}()
			}
			synctest.Wait()
			got = append(got, held.Load())
		}
		if want := []int64{4, 4, 2, 2, 2, 2, 0}; !slices.Equal(got, want) {
			t.Errorf("the namespaces hold %v, want %v", got, want)
		}
		stop()
		synctest.Wait()
		if s.held != 0 || len(s.shares) != 0 {
			t.Errorf("%d is still held, by %d namespaces", s.held, len(s.shares))
		}
	})
}

func TestNamespacesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Limits{Total: 1, Each: 1})
		order := make(chan string, 6)
		for _, namespace := range []string{"flood", "flood", "flood", "flood", "flood", "modest"} {
			go func() {
				release, _ := s.Acquire(t.Context(), namespace, 1)
				order <- namespace
				time.Sleep(time.Second)
				release()
			}()
			synctest.Wait()
		}
		time.Sleep(time.Minute)
		if first := []string{<-order, <-order, <-order}; !slices.Contains(first, "modest") {
			t.Errorf("the first turns went to %v", first)
		}
	})
}
