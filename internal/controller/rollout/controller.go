// Package rollout is the loop that rolls the workloads that use what changed.
package rollout

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"

	"github.com/keyfill/keyfill/internal/controller/loop"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/mirror"
	"github.com/keyfill/keyfill/internal/usage"
)

const workers = 8

// Secrets is the refresh loop, which knows nothing of this one.
type Secrets interface {
	// Freshen brings a Secret up to what its stores held at a given time.
	Freshen(ctx context.Context, name types.NamespacedName, notBefore time.Time) error
	// Wrote reports whether a version of a Secret is a refresh.
	Wrote(name types.NamespacedName, resourceVersion string) bool
}

// A Roller runs on the leader, for one term.
type Roller struct {
	observer *usage.Observer
	index    *usage.Index
	secrets  Secrets
	events   events.EventRecorder
	loop     *loop.Loop[usage.ID, tracking]
	slots    *slots
}

// New returns a Roller that does nothing until Start.
func New(observer *usage.Observer, secrets Secrets, recorder events.EventRecorder) *Roller {
	r := &Roller{
		observer: observer, index: observer.Index, secrets: secrets, events: recorder,
		loop: loop.New[usage.ID, tracking]("workloads", workers, func(id usage.ID) string { return id.Namespace }),
	}
	r.slots = newSlots(r.loop.Add)
	return r
}

// Start rolls workloads until ctx ends. The mirrors and the index must have filled.
func (r *Roller) Start(ctx context.Context) error {
	// Rollouts that an earlier leader started keep their slots.
	for _, id := range r.index.All() {
		if progress, _ := r.index.Progress(id); progress.UnderWay && time.Since(progress.Stamped) < stuckAfter {
			r.slots.started(id, progress.Stamped, progress.Generation)
		}
	}
	cluster := r.observer.Cluster
	err := errors.Join(
		r.index.Subscribe(ctx, r.workloadChanged),
		cluster.Namespaces.Subscribe(ctx, func(change mirror.Change[kube.Labels]) {
			if !change.Initial && (change.Before != nil && change.Before.Summary != nil || cluster.Enabled(change.Name)) {
				r.add(r.index.InNamespace(change.Name))
			}
		}),
		cluster.Secrets.Subscribe(ctx, r.objectChanged(r.index.UsingSecret)),
		cluster.ConfigMaps.Subscribe(ctx, r.objectChanged(r.index.UsingConfigMap)),
	)
	return errors.Join(err, r.loop.Run(ctx, r.reconcile))
}

// Reconsider looks at every workload again, after a change of configuration.
func (r *Roller) Reconsider() {
	for _, id := range r.index.All() {
		r.workloadChanged(id, false)
	}
}

func (r *Roller) add(ids []usage.ID) {
	for _, id := range ids {
		r.loop.Add(id)
	}
}

func (r *Roller) workloadChanged(id usage.ID, statusOnly bool) {
	progress, exists := r.index.Progress(id)
	if !exists || r.slots.finished(id, progress) || !statusOnly && r.observer.Cluster.Enabled(id.Namespace) {
		r.loop.Add(id)
	}
}

func (r *Roller) objectChanged(users func(types.NamespacedName) []usage.ID) func(mirror.Change[kube.Annotations]) {
	return func(change mirror.Change[kube.Annotations]) {
		if !change.Initial && r.observer.Cluster.Enabled(change.Namespace) {
			r.add(users(change.NamespacedName))
		}
	}
}
