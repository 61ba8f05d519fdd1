package secret

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/mirror"
	"github.com/keyfill/keyfill/resolver"
	"github.com/keyfill/keyfill/resolver/ref"
	"github.com/keyfill/keyfill/resolver/store"
)

// interval returns zero for a Secret that is never refreshed.
func (r *Refresher) interval(asked spec, s *state) time.Duration {
	config := r.filler.Config()
	switch {
	case asked.never, s != nil && s.Immutable:
		return 0
	case asked.refresh != 0:
		return max(asked.refresh, config.MinRefresh.Duration)
	}
	return config.Refresh.Duration
}

// firstFill takes up a Secret that was stored while keyfill was not called. No poll stands in for
// it, so it comes back until it is filled.
func (r *Refresher) firstFill(ctx context.Context, name types.NamespacedName) error {
	r.follow(name, nil, 0)
	result, err := r.compare(ctx, name, time.Now())
	if err == nil && result.fault {
		r.queue.AddAfter(name, r.filler.Config().Refresh.Duration)
	}
	return err
}

// keepFresh polls for a filled Secret, and compares it with its stores only when a poll or a write
// gives reason to.
func (r *Refresher) keepFresh(ctx context.Context, entry *mirror.Entry[kube.Annotations], s *state) error {
	name := entry.NamespacedName
	asked, _ := readSpec(entry.Summary)
	interval := r.interval(asked, s)
	if interval == 0 {
		r.follow(name, nil, 0)
		r.noteOutage(name, "", 0)
		return nil
	}
	targets, down, err := r.authorize(ctx, name.Namespace, asked, s)
	r.noteOutage(name, down, interval)
	if down != "" {
		r.poller.reportOutage(down, err)
		return kube.Retry{Reason: err.Error()}
	}
	if err != nil {
		// No rule or no store. The comparison finds the same and records it.
		r.follow(name, nil, 0)
		r.update(name, func(t *tracking) { t.checked = "" })
		r.queue.AddAfter(name, interval)
		_, err = r.compare(ctx, name, time.Time{})
		return err
	}

	readings := r.follow(name, targets.all(), interval)
	t := r.update(name, func(*tracking) {})
	unchanged, polledSince := t.checked == t.version, false
	for target, reading := range readings {
		if reading.started.IsZero() {
			return nil
		}
		unchanged = unchanged && reading.sum == t.sums[target]
		polledSince = polledSince || reading.started.After(t.seen)
	}
	if unchanged {
		return nil
	}
	sums := map[ref.Source]resolver.Sum{}
	for source, target := range targets {
		sums[source] = readings[target].sum
	}
	if t.admitted == t.version && entry.Summary[annotation.Error] == "" && s.Reads == readsDigest(r.filler.Key(), name.Namespace, name.Name, sums) {
		r.update(name, func(t *tracking) {
			t.checked = entry.ResourceVersion
			for target, reading := range readings {
				t.sums[target] = reading.sum
			}
		})
		return nil
	}
	if !polledSince {
		return nil // the Secret may be newer than the polls
	}
	result, err := r.compare(ctx, name, time.Time{})
	if result.immutable || result.terminating {
		r.follow(name, nil, 0)
	}
	return err
}

type sourceTargets map[ref.Source]resolver.Target

func (s sourceTargets) all() []resolver.Target {
	targets := make([]resolver.Target, 0, len(s))
	for _, target := range s {
		targets = append(targets, target)
	}
	return targets
}

// authorize finds what a filled Secret depends on, from its annotations alone. down names a store
// that could not be asked.
func (r *Refresher) authorize(ctx context.Context, namespace string, asked spec, s *state) (targets sourceTargets, down string, err error) {
	sources, err := sourcesOf(r.filler.terms(), asked, s)
	if err != nil {
		return nil, "", err
	}
	targets = make(sourceTargets, len(sources))
	for _, source := range sources {
		targets[source], err = r.filler.Resolver.Authorize(ctx, r.cluster.MirroredTenant(namespace), source, true)
		if errors.Is(err, store.ErrUnavailable) {
			down = source.Store
		}
		if err != nil {
			return nil, down, err
		}
	}
	return targets, "", nil
}

func sourcesOf(t terms, asked spec, s *state) ([]ref.Source, error) {
	parsed, err := parseReferences(t.syntax, asked, s.placeholders(t.key))
	if err != nil {
		return nil, err
	}
	return parsed.sources, nil
}
