package workload

import (
	"context"
	"errors"
	"maps"
	"math"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/mirror"
)

const rolloutWorkers = 8

type warning struct {
	id     id
	reason string
}

// A Controller rolls workloads. It runs on the leader.
type Controller struct {
	// Freshen brings a Secret up to what its stores held at a given time. Set it before Start.
	Freshen func(ctx context.Context, secret types.NamespacedName, notBefore time.Time) error

	observer *Observer
	index    *Index
	events   events.EventRecorder
	queue    kube.Queue[id]
	pacer    *pacer

	mu sync.Mutex
	// refreshed holds the version of each Secret in use that keyfill last wrote itself.
	refreshed map[types.NamespacedName]string
	// warned holds what each workload was last told, for as long as it is true.
	warned map[warning]string
}

// NewController returns a Controller that does nothing until Start.
func NewController(observer *Observer, recorder events.EventRecorder) *Controller {
	return &Controller{
		observer: observer, index: observer.Index, events: recorder, queue: kube.NewQueue[id]("workloads"), pacer: newPacer(),
		refreshed: map[types.NamespacedName]string{}, warned: map[warning]string{},
	}
}

// Start rolls workloads until ctx ends. The mirrors and the index must have filled.
func (c *Controller) Start(ctx context.Context) error {
	// Rollouts that an earlier leader started keep their places.
	for _, i := range c.index.find((*mirror.Mirror[workload]).All) {
		if entry := c.index.get(i); entry != nil && underWay(&entry.Summary) && time.Since(entry.Summary.stamped) < stuckAfter {
			c.pacer.started(i, entry.Summary.stamped, entry.Summary.generation)
		}
	}
	cluster := c.observer.Cluster
	err := errors.Join(
		c.index.subscribe(ctx, c.workloadChanged),
		cluster.Namespaces.Subscribe(ctx, c.namespaceChanged),
		cluster.Secrets.Subscribe(ctx, c.objectChanged(secretKind)),
		cluster.ConfigMaps.Subscribe(ctx, c.objectChanged(configMapKind)),
	)
	if err != nil {
		return err
	}
	c.queue.Work(ctx, rolloutWorkers, c.reconcile)
	return nil
}

func underWay(w *workload) bool { return !w.complete && w.inert == "" }

// Reconsider looks at every workload again, after a change of configuration.
func (c *Controller) Reconsider() { c.enqueue(c.index.find((*mirror.Mirror[workload]).All)) }

func (c *Controller) enqueue(ids []id) {
	for _, i := range ids {
		if c.observer.Cluster.Enabled(i.Namespace) {
			c.queue.Add(i)
		}
	}
}

func (c *Controller) workloadChanged(k kind, change mirror.Change[workload]) {
	i := id{k, change.NamespacedName}
	c.releaseIfOver(i, change.After)
	switch {
	case change.After == nil:
		c.queue.Add(i) // to forget it
	case change.Before == nil || !sameButForStatus(change.Before, change.After):
		c.enqueue([]id{i})
	}
}

func sameButForStatus(before, after *mirror.Entry[workload]) bool {
	b, a := &before.Summary, &after.Summary
	return !before.Abridged && !after.Abridged && b.uid == a.uid && b.generation == a.generation && b.owned == a.owned &&
		b.stateRoom == a.stateRoom && maps.Equal(b.annotations, a.annotations)
}

func (c *Controller) releaseIfOver(i id, entry *mirror.Entry[workload]) {
	if entry == nil {
		c.enqueue(c.pacer.release(i, math.MaxInt64))
	} else if !underWay(&entry.Summary) {
		c.enqueue(c.pacer.release(i, entry.Summary.generation))
	}
}

func (c *Controller) namespaceChanged(change mirror.Change[kube.Labels]) {
	if !change.Initial && c.observer.Cluster.Enabled(change.Name) {
		c.enqueue(c.index.find(func(m *mirror.Mirror[workload]) []*mirror.Entry[workload] { return m.InNamespace(change.Name) }))
	}
}

func (c *Controller) objectChanged(kind objectKind) func(mirror.Change[kube.Annotations]) {
	return func(change mirror.Change[kube.Annotations]) {
		if change.After == nil && kind == secretKind {
			c.mu.Lock()
			delete(c.refreshed, change.NamespacedName)
			c.mu.Unlock()
		}
		if !change.Initial && c.observer.Cluster.Enabled(change.Namespace) {
			c.enqueue(c.index.consumers(change.Namespace, object{kind, change.Name}))
		}
	}
}

// Refreshed notes a version of a Secret that needs no time to settle.
func (c *Controller) Refreshed(secret types.NamespacedName, resourceVersion string) {
	if consumers := c.index.consumers(secret.Namespace, object{secretKind, secret.Name}); len(consumers) > 0 {
		c.mu.Lock()
		c.refreshed[secret] = resourceVersion
		c.mu.Unlock()
		c.enqueue(consumers)
	}
}

// Record gives each of a Secret's workloads a record of it, if it has none.
func (c *Controller) Record(ctx context.Context, secret types.NamespacedName) error {
	used := object{secretKind, secret.Name}
	for _, i := range c.index.consumers(secret.Namespace, used) {
		entry, err := c.active(ctx, i)
		if err != nil {
			return err
		} else if entry == nil {
			continue
		}
		recorded := entry.Summary.state()
		if _, ok := recorded.Uses[used.String()]; ok && recorded.HashKey == c.observer.Key().ID() {
			continue
		}
		a, err := c.assess(ctx, i, entry)
		if err == nil {
			err = c.hold(ctx, a)
		}
		if isLimit(err) {
			continue // its own reconcile warns of that
		}
		// A workload that cannot be written to must not keep its Secret from being refreshed.
		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
			logf.FromContext(ctx).Error(err, "Cannot record a baseline", "workload", i.String())
		} else if err != nil {
			return err
		}
	}
	return nil
}
