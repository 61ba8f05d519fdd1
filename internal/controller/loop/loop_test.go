package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/types"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
)

type key = types.NamespacedName

func newLoop(workers int) *Loop[key, int] {
	return New[key, int]("test", workers, func(k key) string { return k.Namespace })
}

func addKeys(l *Loop[key, int], namespace string, count int) {
	for i := range count {
		l.Add(key{Namespace: namespace, Name: fmt.Sprint(i)})
	}
}

// run returns what the loop has logged so far.
func run(t *testing.T, l *Loop[key, int], handle Reconciler[key, int]) (logged func() string) {
	var mu sync.Mutex
	var log strings.Builder
	ctx := logf.IntoContext(t.Context(), funcr.New(func(_, line string) { mu.Lock(); defer mu.Unlock(); log.WriteString(line) }, funcr.Options{}))
	go func() {
		if err := l.Run(ctx, handle); err != nil {
			t.Error(err)
		}
	}()
	return func() string { mu.Lock(); defer mu.Unlock(); return log.String() }
}

func TestNamespacesTakeTurns(t *testing.T) {
	l := newLoop(8)
	defer l.queue.ShutDown()
	addKeys(l, "flood", 5000)
	addKeys(l, "a", 2)
	addKeys(l, "b", 1)
	var got []string
	for range 7 {
		k, _ := l.queue.Get()
		got = append(got, k.String())
		l.queue.Done(k)
	}
	if want := []string{"flood/0", "a/0", "b/0", "flood/1", "a/1", "flood/2", "flood/3"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSlowKeysLeaveWorkersForOtherNamespaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop(8)
		var slow, quick atomic.Int64
		finish := make(chan struct{})
		addKeys(l, "flood", 100)
		run(t, l, func(_ context.Context, k key, _ *int) (Result, error) {
			if k.Namespace == "flood" {
				slow.Add(1)
				<-finish
			} else {
				quick.Add(1)
			}
			return Result{}, nil
		})
		synctest.Wait()
		addKeys(l, "modest", 10)
		synctest.Wait()
		if slow.Load() != 6 || quick.Load() != 10 {
			t.Errorf("%d slow keys are under way and %d others done, want 6 and 10", slow.Load(), quick.Load())
		}
		close(finish)
		synctest.Wait()
		if slow.Load() != 100 {
			t.Errorf("%d of the 100 slow keys were handled in the end", slow.Load())
		}
	})
}

func TestAKeyThatAlwaysFailsBacksOffAndLogsShortLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop(1)
		var tries atomic.Int64
		addKeys(l, "ns", 1)
		logged := run(t, l, func(context.Context, key, *int) (Result, error) {
			tries.Add(1)
			return Result{}, errors.New(strings.Repeat("x", 200<<10))
		})
		time.Sleep(time.Hour)
		if n := tries.Load(); n < 60 || n > 75 || len(logged()) > int(n)*1500 {
			t.Errorf("%d tries in an hour logged %d bytes", n, len(logged()))
		}
	})
}

func TestStateOutlivesAPanicAndEndsWithForget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, seen := newLoop(1), make(chan int, 3)
		logged := run(t, l, func(_ context.Context, _ key, state *int) (Result, error) {
			seen <- *state
			if *state++; *state == 11 {
				panic("a secret value")
			}
			return Result{Forget: true}, nil
		})
		l.Send(key{}, 0, func(state *int) { *state = 10 })
		time.Sleep(time.Second)
		l.Add(key{})
		if got := []int{<-seen, <-seen, <-seen}; !slices.Equal(got, []int{10, 11, 0}) {
			t.Errorf("got the states %v", got)
		}
		if log := logged(); !strings.Contains(log, "panic") || strings.Contains(log, "a secret value") {
			t.Errorf("the log is %s", log)
		}
	})
}
