package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/types"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
)

func addKeys(q Queue[types.NamespacedName], namespace string, count int) {
	for i := range count {
		q.Add(types.NamespacedName{Namespace: namespace, Name: fmt.Sprint(i)})
	}
}

func TestNamespacesTakeTurnsInAQueue(t *testing.T) {
	q := NewQueue[types.NamespacedName]("")
	defer q.ShutDown()
	addKeys(q, "flood", 5000)
	addKeys(q, "a", 2)
	addKeys(q, "b", 1)
	var got []string
	for range 7 {
		key, _ := q.Get()
		got = append(got, key.String())
		q.Done(key)
	}
	if want := []string{"flood/0", "a/0", "b/0", "flood/1", "a/1", "flood/2", "flood/3"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSlowKeysLeaveWorkersForOtherNamespaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue[types.NamespacedName]("")
		var slow, quick atomic.Int64
		finish := make(chan struct{})
		addKeys(q, "flood", 100)
		go q.Work(t.Context(), 8, func(_ context.Context, key types.NamespacedName) error {
			if key.Namespace == "flood" {
				slow.Add(1)
				<-finish
			} else {
				quick.Add(1)
			}
			return nil
		})
		synctest.Wait()
		addKeys(q, "modest", 10)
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

func TestKeyThatAlwaysFailsLogsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged, tries atomic.Int64
		ctx := logf.IntoContext(t.Context(), funcr.New(func(_, line string) { logged.Add(int64(len(line))) }, funcr.Options{}))
		q := NewQueue[string]("")
		q.Add("ns")
		failure := errors.New(strings.Repeat("x", 200<<10))
		go q.Work(ctx, 1, func(context.Context, string) error { tries.Add(1); return failure })
		time.Sleep(24 * time.Hour)
		if logged.Load() == 0 || logged.Load() > 32<<10 || tries.Load() < 4000 {
			t.Errorf("%d tries in a day logged %d bytes", tries.Load(), logged.Load())
		}
	})
}
