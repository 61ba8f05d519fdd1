package resolver

import (
	"context"
	"fmt"
	"sync"

	"github.com/keyfill/keyfill/internal/fair"
	"github.com/keyfill/keyfill/resolver/internal/answer"
	"github.com/keyfill/keyfill/resolver/ref"
	"github.com/keyfill/keyfill/resolver/store"
)

const (
	// maxBytes is the most that one object may read. It has room for MaxSecrets of the 64 KiB
	// that AWS and GCP allow.
	maxBytes = 16 << 20
	// smallBytes is what an object may read without a slot for a large one.
	smallBytes = 256 << 10

	admissionCalls  = 128
	namespaceCalls  = 16
	backgroundCalls = 16
)

var (
	errTooManyBytes = &fault{
		cause: fmt.Errorf("%w of %d MiB read from stores for one object", ref.ErrTooLarge, maxBytes>>20),
		fix:   "a secret counts whole, even if one field is used; use smaller secrets, or spread the references over several Secrets",
	}
	errTooManySecrets = &fault{
		cause: fmt.Errorf("%w of %d distinct secrets in one object, with those in its folders", ref.ErrTooLarge, MaxSecrets),
		fix:   "spread them over several Secrets",
	}
	errBusy = &fault{
		cause: fmt.Errorf("%w: keyfill is filling too many large objects at once", store.ErrUnavailable),
		fix:   "try again, or apply fewer at a time",
	}
)

// slots gives background work slots of its own, so admissions never queue behind it.
type slots struct{ admission, background *fair.Semaphore }

func (s slots) acquire(ctx context.Context, namespace string, background bool) (release func(), ok bool) {
	if background {
		return s.background.Acquire(ctx, namespace, 1)
	}
	return s.admission.Acquire(ctx, namespace, 1)
}

// newCallSlots bounds the calls to one store.
func newCallSlots() slots {
	return slots{
		admission:  fair.New(fair.Limits{Total: admissionCalls, Shared: admissionCalls / 2, Each: namespaceCalls, Assured: 2}),
		background: fair.New(fair.Limits{Total: 2 * backgroundCalls, Shared: backgroundCalls, Each: backgroundCalls}),
	}
}

// memory bounds the values that are held at once, over all stores. Whoever holds several of its
// slots took a large object's first, so waits cannot form a cycle.
type memory struct {
	// largeObjects are those that read more than smallBytes.
	largeObjects slots
	largeAnswers *fair.Semaphore
	// evaluations can build much from little, and do no I/O, so a few at once are enough.
	evaluations *fair.Semaphore
}

func newMemory() memory {
	return memory{
		largeObjects: slots{admission: fair.New(fair.Limits{Total: 3, Each: 1}), background: fair.New(fair.Limits{Total: 2, Each: 1})},
		largeAnswers: fair.New(fair.Limits{Total: 4, Shared: 2, Each: 2}),
		evaluations:  fair.New(fair.Limits{Total: 3, Each: 1}),
	}
}

// gated makes a call wait for a slot if its answer turns out large. It keeps the slot until ctx ends.
func (m memory) gated(ctx context.Context, namespace string) context.Context {
	return answer.WithGate(ctx, sync.OnceValue(func() error {
		release, ok := m.largeAnswers.Acquire(ctx, namespace, 1)
		if !ok {
			return ctx.Err()
		}
		context.AfterFunc(ctx, release)
		return nil
	}))
}
