package resolver

import (
	"sync"
	"time"
)

// quickLookup is far longer than a lookup takes that needs no call, as nearly all do.
const quickLookup = 200 * time.Millisecond

// A quickLocator can tell that Locate will need no call.
type quickLocator interface{ LocatesAtOnce(path string) bool }

// lookups lets one background caller at a time locate a path, so that a store that hangs holds
// up one worker. The zero value is ready.
type lookups struct {
	mu sync.Mutex
	// ended is nil unless a lookup is under way. slowAt is when that one stops being quick.
	ended  chan struct{}
	slowAt time.Time
}

// enter waits for the lookup under way only while that is quick.
func (l *lookups) enter() (done func(), ok bool) {
	for {
		l.mu.Lock()
		ended, slowAt := l.ended, l.slowAt
		if ended == nil {
			defer l.mu.Unlock()
			l.ended, l.slowAt = make(chan struct{}), time.Now().Add(quickLookup)
			return l.leave, true
		}
		l.mu.Unlock()
		select {
		case <-ended:
		case <-time.After(time.Until(slowAt)):
			return nil, false
		}
	}
}

func (l *lookups) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.ended)
	l.ended = nil
}
