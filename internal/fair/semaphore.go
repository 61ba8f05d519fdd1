// Package fair shares a bounded resource between namespaces.
package fair

import (
	"container/list"
	"context"
	"sync"
)

// Limits say how much may be held at once.
type Limits struct {
	// Total is for all namespaces together, and Each for one.
	Total, Each int
	// Shared is the part of Total that any namespace may fill. The rest is kept for a namespace's
	// first claim, and for those that leave it holding no more than Assured.
	Shared, Assured int
}

// A Semaphore makes a namespace that asks for much wait for itself. What is released goes to the
// namespace that holds least, and within a namespace to the claim that came first.
type Semaphore struct {
	limits Limits

	mu     sync.Mutex // guards the rest, and every share
	held   int
	grants uint64
	shares map[string]*share // only those that hold or wait
}

type share struct {
	held int
	// lastGrant makes namespaces that hold equally much take turns.
	lastGrant uint64
	waiting   list.List // of *claim
}

type claim struct {
	weight  int
	granted chan struct{}
}

// New returns a Semaphore of which nothing is held.
func New(limits Limits) *Semaphore { return &Semaphore{limits: limits, shares: map[string]*share{}} }

// Acquire waits for weight, or for Each if that is less. It fails only if it has to wait past ctx.
func (s *Semaphore) Acquire(ctx context.Context, namespace string, weight int) (release func(), ok bool) {
	c := &claim{weight: min(weight, s.limits.Each), granted: make(chan struct{})}
	s.mu.Lock()
	own := s.shares[namespace]
	if own == nil {
		own = &share{lastGrant: s.grants}
		s.shares[namespace] = own
	}
	queued := own.waiting.PushBack(c)
	if s.fits(own) { // no other claim does, or it would have been granted
		s.grant(own)
	}
	s.mu.Unlock()

	select {
	case <-c.granted:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-c.granted:
	default:
		own.waiting.Remove(queued)
		s.handOn(namespace, own)
		return nil, false
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.held -= c.weight
		own.held -= c.weight
		s.handOn(namespace, own)
	}, true
}

// handOn grants every claim that fits, after a namespace has released or given up.
func (s *Semaphore) handOn(namespace string, own *share) {
	if own.held == 0 && own.waiting.Len() == 0 {
		delete(s.shares, namespace)
	}
	for {
		var next *share
		for _, other := range s.shares {
			if s.fits(other) && (next == nil || other.precedes(next)) {
				next = other
			}
		}
		if next == nil {
			return
		}
		s.grant(next)
	}
}

func (a *share) precedes(b *share) bool {
	return a.held < b.held || a.held == b.held && a.lastGrant < b.lastGrant
}

// fits reports whether a namespace's oldest claim can be granted.
func (s *Semaphore) fits(own *share) bool {
	if own.waiting.Len() == 0 {
		return false
	}
	weight, room := own.waiting.Front().Value.(*claim).weight, s.limits.Shared
	if own.held == 0 || own.held+weight <= s.limits.Assured {
		room = s.limits.Total
	}
	return own.held+weight <= s.limits.Each && s.held+weight <= room
}

func (s *Semaphore) grant(own *share) {
	c := own.waiting.Remove(own.waiting.Front()).(*claim)
	s.grants++
	s.held += c.weight
	own.held, own.lastGrant = own.held+c.weight, s.grants
	close(c.granted)
}
