package loop

import (
	"slices"
	"sync"

	"k8s.io/client-go/util/workqueue"
)

// A fairQueue is client-go's rate-limited work queue, in the order of a roundRobin.
type fairQueue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
	order *roundRobin[K]
}

// newFairQueue keeps a quarter of the workers for namespaces with nothing under way.
func newFairQueue[K comparable](name string, workers int, namespaceOf func(K) string, limiter workqueue.TypedRateLimiter[K]) fairQueue[K] {
	order := &roundRobin[K]{namespaceOf: namespaceOf, shared: workers - workers/4, waiting: map[string][]K{}, running: map[string]int{}}
	ordered := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[K]{Name: name, Queue: order})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{Name: name, Queue: ordered})
	return fairQueue[K]{workqueue.NewTypedRateLimitingQueueWithConfig(limiter, workqueue.TypedRateLimitingQueueConfig[K]{DelayingQueue: delaying}), order}
}

func (q fairQueue[K]) Done(key K) {
	q.order.done(key)
	q.TypedRateLimitingInterface.Done(key)
}

// roundRobin orders a work queue: namespaces take turns, and each one's keys keep their order.
//
// Turns alone would let one namespace's slow keys occupy every worker. So once shared workers are
// busy, only a namespace with nothing under way gets another, and Len hides the keys that must wait.
type roundRobin[K comparable] struct {
	namespaceOf func(K) string

	shared int

	mu      sync.Mutex // the work queue's lock does not cover done
	waiting map[string][]K
	turns   []string // the namespaces in waiting
	length  int
	// running counts, by namespace, the keys that were popped and are not done. busy is its sum.
	running map[string]int
	busy    int
}

var _ workqueue.Queue[string] = (*roundRobin[string])(nil)

func (r *roundRobin[K]) Touch(K) {}

func (r *roundRobin[K]) Push(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	namespace := r.namespaceOf(key)
	if len(r.waiting[namespace]) == 0 {
		r.turns = append(r.turns, namespace)
	}
	r.waiting[namespace] = append(r.waiting[namespace], key)
	r.length++
}

func (r *roundRobin[K]) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.busy >= r.shared && r.firstIdle() < 0 {
		return 0
	}
	return r.length
}

func (r *roundRobin[K]) Pop() K {
	r.mu.Lock()
	defer r.mu.Unlock()
	turn := max(r.firstIdle(), 0)
	namespace := r.turns[turn]
	r.turns = slices.Delete(r.turns, turn, turn+1)
	keys := r.waiting[namespace]
	if len(keys) == 1 {
		delete(r.waiting, namespace)
	} else {
		r.waiting[namespace], r.turns = keys[1:], append(r.turns, namespace)
	}
	r.length--
	r.running[namespace]++
	r.busy++
	return keys[0]
}

// firstIdle returns the first turn of a namespace with nothing under way, or -1.
func (r *roundRobin[K]) firstIdle() int {
	return slices.IndexFunc(r.turns, func(namespace string) bool { return r.running[namespace] == 0 })
}

// done wakes nobody: the worker that finished asks for the next key itself.
func (r *roundRobin[K]) done(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	namespace := r.namespaceOf(key)
	r.busy--
	if r.running[namespace]--; r.running[namespace] == 0 {
		delete(r.running, namespace)
	}
}
