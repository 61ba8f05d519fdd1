package kube

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
)

// maxLoggedReason cuts an error that quotes a tenant's object.
const maxLoggedReason = 1000

// A Queue holds the keys that a controller has yet to look at. It is a
// workqueue.TypedRateLimitingInterface in which namespaces take turns.
type Queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
	order *roundRobin[K]
}

// NewQueue returns a queue whose failed keys come back with a growing delay. A key is a
// types.NamespacedName, a namespace's name, or has a GetNamespace method.
func NewQueue[K comparable](name string) Queue[K] {
	order := &roundRobin[K]{namespaceOf: namespaceOf[K], shared: math.MaxInt, waiting: map[string][]K{}, running: map[string]int{}}
	ordered := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[K]{Name: name, Queue: order})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{Name: name, Queue: ordered})
	return Queue[K]{workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[K](20*time.Millisecond, 20*time.Second),
		workqueue.TypedRateLimitingQueueConfig[K]{DelayingQueue: delaying}), order}
}

func namespaceOf[K comparable](key K) string {
	switch key := any(key).(type) {
	case types.NamespacedName:
		return key.Namespace
	case string:
		return key
	case interface{ GetNamespace() string }:
		return key.GetNamespace()
	}
	panic(fmt.Sprintf("a queue's key of type %T has no namespace", key))
}

// Done ends the work on a key that Get returned.
func (q Queue[K]) Done(key K) {
	q.order.done(key)
	q.TypedRateLimitingInterface.Done(key)
}

// Retry asks for a key to come back, with nothing logged.
type Retry struct{ Reason string }

func (r Retry) Error() string { return r.Reason }

// Work runs reconcile on several goroutines until ctx ends, and waits for them.
func (q Queue[K]) Work(ctx context.Context, workers int, reconcile func(context.Context, K) error) {
	q.order.setWorkers(workers)
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for q.next(ctx, reconcile) {
			}
		})
	}
	<-ctx.Done()
	q.ShutDown()
	wg.Wait()
}

func (q Queue[K]) next(ctx context.Context, reconcile func(context.Context, K) error) bool {
	key, stopped := q.Get()
	if stopped {
		return false
	}
	defer q.Done(key)
	call, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err := reconcile(call, key)
	if err == nil || ctx.Err() != nil {
		q.Forget(key)
		return ctx.Err() == nil
	}
	_, quiet := err.(Retry) //nolint:errorlint // a Retry is never wrapped
	reason := fmt.Sprintf("%.*s", maxLoggedReason, err.Error())
	if quiet || apierrors.IsConflict(err) || !worthLogging(q.NumRequeues(key)) {
		logf.FromContext(ctx).V(1).Info("Will try again", "object", fmt.Sprint(key), "reason", reason)
	} else {
		logf.FromContext(ctx).Error(errors.New(reason), "Will try again", "object", fmt.Sprint(key))
	}
	q.AddRateLimited(key)
	return true
}

// worthLogging thins out the log of a key that never stops failing: after its first failures, only
// each doubling of their number is logged.
func worthLogging(failures int) bool { return failures < 16 || bits.OnesCount(uint(failures)) == 1 }
