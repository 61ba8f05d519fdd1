package usage

import (
	"context"
	"fmt"
	"sync"
)

const slotsPerNamespace = 8

// slots make a namespace that asks for much at once wait for its own work, and nobody else.
// The zero value is ready.
type slots struct {
	mu          sync.Mutex
	byNamespace map[string]*namespaceSlots // only those with work waiting or under way
}

type namespaceSlots struct {
	taken chan struct{}
	users int
}

func (s *slots) acquire(ctx context.Context, namespace string) (release func(), err error) {
	s.mu.Lock()
	if s.byNamespace == nil {
		s.byNamespace = map[string]*namespaceSlots{}
	}
	own := s.byNamespace[namespace]
	if own == nil {
		own = &namespaceSlots{taken: make(chan struct{}, slotsPerNamespace)}
		s.byNamespace[namespace] = own
	}
	own.users++
	s.mu.Unlock()

	leave := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if own.users--; own.users == 0 {
			delete(s.byNamespace, namespace)
		}
	}
	select {
	case own.taken <- struct{}{}:
		return func() { <-own.taken; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, fmt.Errorf("namespace %q has too many workloads and Pods being looked at: %w", namespace, ctx.Err())
	}
}
