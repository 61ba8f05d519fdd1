package secret

import (
	"cmp"
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/keyfill/keyfill/resolver"
)

const reportOutageEvery = time.Minute

// A poller reads each Target once per interval, however many Secrets depend on it, and in as few
// calls as its store allows. It keeps sums, never values.
type poller struct {
	resolver *resolver.Resolver
	// polled is told, with no lock held, of each dependent of a Target that was read.
	polled func(types.NamespacedName, resolver.Target, resolver.Sum)

	mu      sync.Mutex
	ctx     context.Context // timers start the reads
	targets map[resolver.Target]*polledTarget
	// subscriptions counts, by namespace, the dependents of all Targets.
	subscriptions map[string]int
	// open holds the groups that have room.
	open map[schedule][]*group
	// outages holds when each store's failure was last logged.
	outages map[string]time.Time
}

type polledTarget struct {
	// dependents holds the interval that each Secret asks for.
	dependents map[types.NamespacedName]time.Duration
	group      *group
	last       reading
	added      time.Time
}

// A reading is a Target's last poll that reached the store. It is zero before the first.
type reading struct {
	sum     resolver.Sum
	started time.Time
}

type schedule struct {
	batch    resolver.Batch
	interval time.Duration
}

// A group is Targets that are read in one call.
type group struct {
	schedule
	members []resolver.Target
	timer   *time.Timer
	reading bool
}

func newPoller(r *resolver.Resolver, polled func(types.NamespacedName, resolver.Target, resolver.Sum)) *poller {
	return &poller{
		resolver: r, polled: polled, subscriptions: map[string]int{},
		targets: map[resolver.Target]*polledTarget{}, open: map[schedule][]*group{}, outages: map[string]time.Time{},
	}
}

// start must come before any subscription. Polls stop when ctx ends.
func (p *poller) start(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ctx = ctx
}

// each visits every Target, with when it last had a good read or else when its polls began.
func (p *poller) each(visit func(store string, lastGood time.Time, interval time.Duration)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for target, t := range p.targets {
		visit(target.Store(), cmp.Or(t.last.started, t.added), t.group.interval)
	}
}

// subscribe has target polled for a Secret, and returns the last reading.
func (p *poller) subscribe(name types.NamespacedName, target resolver.Target, interval time.Duration) reading {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.targets[target]
	if t == nil {
		t = &polledTarget{dependents: map[types.NamespacedName]time.Duration{}, added: time.Now()}
		p.targets[target] = t
	}
	if _, known := t.dependents[name]; !known {
		p.subscriptions[name.Namespace]++
	}
	t.dependents[name] = interval
	if t.group == nil || interval < t.group.interval {
		p.move(target, t, interval)
	}
	return t.last
}

func (p *poller) unsubscribe(name types.NamespacedName, target resolver.Target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t := p.targets[target]; t != nil {
		if _, known := t.dependents[name]; known {
			if p.subscriptions[name.Namespace]--; p.subscriptions[name.Namespace] == 0 {
				delete(p.subscriptions, name.Namespace)
			}
		}
		if delete(t.dependents, name); len(t.dependents) == 0 {
			p.leave(target, t.group)
			delete(p.targets, target)
		}
	}
}

func (p *poller) move(target resolver.Target, t *polledTarget, interval time.Duration) {
	if t.group != nil {
		p.leave(target, t.group)
	}
	s := schedule{target.Batch(), interval}
	if len(p.open[s]) == 0 {
		g := &group{schedule: s}
		// A random first delay spreads the reads of a restart over the interval.
		g.timer = time.AfterFunc(rand.N(interval-interval/headStart), func() { p.poll(g) })
		p.open[s] = []*group{g}
	}
	t.group = p.open[s][0]
	if t.group.members = append(t.group.members, target); len(t.group.members) == s.batch.Size {
		p.close(t.group)
	}
}

func (p *poller) leave(target resolver.Target, g *group) {
	g.members = slices.DeleteFunc(g.members, func(member resolver.Target) bool { return member == target })
	switch len(g.members) {
	case 0:
		g.timer.Stop()
		p.close(g)
	case g.batch.Size - 1:
		p.open[g.schedule] = append(p.open[g.schedule], g)
	}
}

func (p *poller) close(g *group) {
	if p.open[g.schedule] = slices.DeleteFunc(p.open[g.schedule], func(other *group) bool { return other == g }); len(p.open[g.schedule]) == 0 {
		delete(p.open, g.schedule)
	}
}

func (p *poller) poll(g *group) {
	targets, namespace := p.begin(g)
	if len(targets) == 0 {
		return
	}
	results := p.resolver.PollFor(p.ctx, namespace, targets)
	for i, names := range p.end(g, targets, results) {
		for _, name := range names {
			p.polled(name, targets[i], results[i].Sum)
		}
	}
}

// begin sets the next poll, and returns what this one is to read, in which namespace's turn.
func (p *poller) begin(g *group) (targets []resolver.Target, namespace string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil || len(g.members) == 0 {
		return nil, ""
	}
	g.timer.Reset(g.interval)
	if g.reading {
		return nil, ""
	}
	g.reading = true
	return slices.Clone(g.members), p.lightestDependent(g)
}

// lightestDependent returns the namespace with the fewest subscriptions, so that a busy one cannot
// hold up a path by sharing it.
func (p *poller) lightestDependent(g *group) (namespace string) {
	fewest := math.MaxInt
	for _, target := range g.members {
		for name := range p.targets[target].dependents {
			if count := p.subscriptions[name.Namespace]; count < fewest {
				namespace, fewest = name.Namespace, count
			}
		}
	}
	return namespace
}

// lastSum returns what a Target's last poll found.
func (p *poller) lastSum(target resolver.Target) resolver.Sum {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t := p.targets[target]; t != nil {
		return t.last.sum
	}
	return resolver.Sum{}
}

// end records the results, and returns the Secrets to tell of each.
func (p *poller) end(g *group, targets []resolver.Target, results []resolver.Result) [][]types.NamespacedName {
	p.mu.Lock()
	defer p.mu.Unlock()
	g.reading = false
	names := make([][]types.NamespacedName, len(targets))
	for i, target := range targets {
		t := p.targets[target]
		if t == nil {
			continue
		}
		// The Secret that asked for the shortest interval may have gone.
		if shortest := slices.Min(slices.Collect(maps.Values(t.dependents))); shortest != t.group.interval {
			p.move(target, t, shortest)
		}
		if results[i].Unavailable() {
			p.reportOutageLocked(target.Store(), results[i].Err)
		} else if !results[i].Started.Before(t.last.started) {
			t.last, names[i] = reading{results[i].Sum, results[i].Started}, slices.Collect(maps.Keys(t.dependents))
		}
	}
	return names
}

func (p *poller) reportOutage(store string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reportOutageLocked(store, err)
}

func (p *poller) reportOutageLocked(store string, err error) {
	if p.ctx.Err() == nil && time.Since(p.outages[store]) >= reportOutageEvery {
		p.outages[store] = time.Now()
		logf.FromContext(p.ctx).Error(err, "Cannot refresh from a store; Secrets keep their last values", "store", store)
	}
}
