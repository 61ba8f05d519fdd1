package secret

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"

	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/mirror"
	"github.com/keyfill/keyfill/resolver"
)

const (
	refreshWorkers = 8
	// comparisonsPerSecond keeps the Secrets of one rotated path from reaching the API server all at
	// once, where admissions would wait behind them.
	comparisonsPerSecond = 150
	// A new Secret may be taken up late by one part in this many of its interval. Its first poll makes up for that.
	headStart = 10
)

// Consumers are the workloads that use Secrets.
type Consumers interface {
	// Record has each workload that uses the Secret note what it holds now, so that a change can
	// be told from it.
	Record(ctx context.Context, secret types.NamespacedName) error
	// Refreshed says that a version of the Secret is keyfill's own work.
	Refreshed(secret types.NamespacedName, resourceVersion string)
}

// A Refresher keeps Secrets in step with their stores. It runs on the leader.
type Refresher struct {
	filler    *Filler
	cluster   *kube.Cluster
	events    events.EventRecorder
	consumers Consumers
	queue     kube.Queue[types.NamespacedName]
	poller    *poller
	pace      *rate.Limiter

	mu      sync.Mutex // guards the rest, and every field of tracked's entries
	tracked map[types.NamespacedName]*tracking
	// unlocated holds the tracked Secrets whose store is too far down to say what to poll.
	unlocated map[types.NamespacedName]outage
}

// tracking is what the Refresher knows of one Secret.
type tracking struct {
	// version is the last one seen, and seen is when. Only a read that began later may be written.
	version string
	seen    time.Time
	// admitted is a version that admission has just filled, so its state can be taken at its word.
	admitted string
	// checked is the version that was last compared with the stores, and sums is what they held.
	checked string
	sums    map[resolver.Target]resolver.Sum
	// listed is all that the last comparison read, if it listed a folder.
	listed map[resolver.Target]resolver.Sum
}

// NewRefresher returns a Refresher that does nothing until Start.
func NewRefresher(filler *Filler, cluster *kube.Cluster, recorder events.EventRecorder, consumers Consumers) *Refresher {
	r := &Refresher{
		filler: filler, cluster: cluster, events: recorder, consumers: consumers, pace: rate.NewLimiter(comparisonsPerSecond, 1),
		queue:   kube.NewQueue[types.NamespacedName]("secrets"),
		tracked: map[types.NamespacedName]*tracking{}, unlocated: map[types.NamespacedName]outage{},
	}
	r.poller = newPoller(filler.Resolver, r.polled)
	return r
}

// Start refreshes until ctx ends. The cluster's mirrors must have filled.
func (r *Refresher) Start(ctx context.Context) error {
	r.poller.start(ctx)
	err := errors.Join(r.cluster.Secrets.Subscribe(ctx, r.secretChanged), r.cluster.Namespaces.Subscribe(ctx, r.namespaceChanged))
	if err != nil {
		return err
	}
	r.queue.Work(ctx, refreshWorkers, r.reconcile)
	return nil
}

// Reconsider looks at every Secret again, after a change of stores, rules or intervals.
func (r *Refresher) Reconsider() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range r.tracked {
		r.reconsiderLocked(name)
	}
}

func (r *Refresher) reconsiderLocked(name types.NamespacedName) {
	if t := r.tracked[name]; t != nil && t.listed != nil {
		t.checked, t.listed = "", nil // only a comparison checks a folder's secrets against the rules
	}
	r.queue.Add(name)
}

func (r *Refresher) secretChanged(change mirror.Change[kube.Annotations]) {
	before, after := annotationsOf(change.Before), annotationsOf(change.After)
	if len(before) == 0 && len(after) == 0 {
		return
	}
	if change.After != nil && !change.Initial && before[annotation.Revision] != after[annotation.Revision] && r.cluster.Enabled(change.Namespace) {
		r.update(change.NamespacedName, func(t *tracking) { t.admitted = change.After.ResourceVersion })
		if change.Before == nil {
			// It was filled a moment ago, and the rest of its apply should go first.
			config := r.filler.Config()
			r.queue.AddAfter(change.NamespacedName, min(config.MinRefresh.Duration, config.Refresh.Duration)/headStart)
			return
		}
	}
	r.queue.Add(change.NamespacedName)
}

func annotationsOf(entry *mirror.Entry[kube.Annotations]) kube.Annotations {
	if entry == nil {
		return nil
	}
	return entry.Summary
}

func (r *Refresher) namespaceChanged(change mirror.Change[kube.Labels]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range r.cluster.Secrets.InNamespace(change.Name) {
		if len(entry.Summary) > 0 {
			r.reconsiderLocked(entry.NamespacedName)
		}
	}
}

func (r *Refresher) polled(name types.NamespacedName, target resolver.Target, sum resolver.Sum) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.tracked[name]; t != nil && (t.checked != t.version || t.sums[target] != sum) {
		r.queue.Add(name)
	}
}

// update changes a Secret's tracking, and returns a copy.
func (r *Refresher) update(name types.NamespacedName, change func(*tracking)) tracking {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.tracked[name]
	if t == nil {
		t = &tracking{}
		r.tracked[name] = t
	}
	change(t)
	return *t
}

// follow polls exactly these Targets for a Secret, and those that their folders led to.
// It keeps the sums it has for them.
func (r *Refresher) follow(name types.NamespacedName, targets []resolver.Target, interval time.Duration) map[resolver.Target]reading {
	readings := make(map[resolver.Target]reading, len(targets))
	r.update(name, func(t *tracking) {
		sums := make(map[resolver.Target]resolver.Sum, len(targets))
		for _, target := range targets {
			sums[target], readings[target] = t.sums[target], r.poller.subscribe(name, target, interval)
		}
		if t.listed != nil && (len(targets) == 0 || t.checked != t.version) {
			t.checked, t.listed = "", nil
		}
		for target, sum := range t.listed {
			sums[target] = sum
			if last := r.poller.subscribe(name, target, interval); !last.started.IsZero() {
				readings[target] = last
			}
		}
		for target := range t.sums {
			if _, still := sums[target]; !still {
				r.poller.unsubscribe(name, target)
			}
		}
		t.sums = sums
	})
	return readings
}

func (r *Refresher) forget(name types.NamespacedName) {
	r.follow(name, nil, 0)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.tracked, name)
	delete(r.unlocated, name)
}

func (r *Refresher) reconcile(ctx context.Context, name types.NamespacedName) error {
	if !r.cluster.Enabled(name.Namespace) {
		r.forget(name)
		return nil
	}
	entry, err := r.cluster.LoadSecret(ctx, name)
	if err != nil {
		return err
	}
	if entry == nil || entry.Terminating {
		r.forget(name)
		return nil
	}
	if !annotation.OptsIn(entry.Summary) {
		r.forget(name)
		return r.letGo(ctx, entry)
	}
	r.update(name, func(t *tracking) { t.see(entry.ResourceVersion) })
	s, err := parseState(entry.Summary[annotation.State])
	if err != nil {
		r.forget(name) // a newer keyfill is taking over
		return nil     //nolint:nilerr // trying again would not help
	}
	if s == nil || s.Namespace != name.Namespace {
		return r.firstFill(ctx, name)
	}
	if err := r.keepFresh(ctx, entry, s); err != nil || !s.Adopted {
		return err
	}
	return r.acknowledge(ctx, entry)
}

func (t *tracking) see(version string) {
	if t.version != version {
		t.version, t.seen = version, time.Now()
	}
}
