package resolver

import (
	"context"
	"errors"
	"time"

	"github.com/keyfill/keyfill/internal/metrics"
	"github.com/keyfill/keyfill/resolver/store"
)

// retryBatchingAfter is how long a store that refused a batch is read one secret at a time.
const retryBatchingAfter = time.Hour

// A Batch identifies the Targets that one call can read together.
type Batch struct {
	connection *connection
	// Size is how many it can take.
	Size int
}

// Batch has a Size of 1 for a Target that is read alone.
func (t Target) Batch() Batch {
	if batcher, ok := t.connection.Store.(store.Batcher); ok && t.version == "" && !t.listing {
		return Batch{t.connection, batcher.BatchSize()}
	}
	return Batch{Size: 1}
}

// Poll is PollFor on behalf of no namespace.
func (r *Resolver) Poll(ctx context.Context, targets []Target) []Result {
	return r.PollFor(ctx, "", targets)
}

// PollFor reads Targets of one Batch afresh, as background work that takes a namespace's turn.
func (r *Resolver) PollFor(ctx context.Context, namespace string, targets []Target) []Result {
	options := Options{NotBefore: time.Now(), Background: true}
	single := func(target Target) Result {
		return r.read(ctx, namespace, target, options, func(result Result) bool { return !result.Started.Before(options.NotBefore) })
	}
	conn := targets[0].connection
	if refused := conn.batchRefused.Load(); len(targets) == 1 || refused != nil && time.Since(*refused) < retryBatchingAfter {
		return concurrently(targets, single)
	}

	found, batch := r.readBatch(ctx, namespace, targets)
	if batch.Unavailable() {
		// One more call tells an outage, which single reads would add to, from a lack of batching.
		if probe := single(targets[0]); probe.Unavailable() {
			return concurrently(targets, func(Target) Result { return probe })
		}
	} else if errors.Is(batch.Err, store.ErrDenied) {
		conn.batchRefused.Store(&batch.Started)
	}
	return concurrently(targets, func(target Target) Result {
		secret, ok := found[target.path]
		if !ok || batch.Err != nil {
			return single(target)
		}
		metrics.StoreReads.WithLabelValues(conn.name, outcome(nil)).Inc()
		result := newResult(secret, nil, batch.Started)
		r.cache.finish(target, &flight{done: make(chan struct{})}, result)
		return result
	})
}

func (r *Resolver) readBatch(ctx context.Context, namespace string, targets []Target) (found map[string]store.Secret, result Result) {
	defer recoverAsResult(&result)
	conn := targets[0].connection
	release, ok := conn.calls.acquire(ctx, namespace, true)
	if !ok {
		return nil, Result{Err: errTimedOut}
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	paths := make([]string, len(targets))
	for i, target := range targets {
		paths[i] = target.path
	}
	started := time.Now()
	found, err := conn.Store.(store.Batcher).ReadBatch(ctx, paths)
	metrics.StoreReadSeconds.WithLabelValues(conn.name).Observe(time.Since(started).Seconds())
	return found, Result{Err: withFix(conn.name, err), Started: started}
}
