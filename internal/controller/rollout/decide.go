package rollout

import "time"

const (
	// together is how far apart two writes to a store can be and still count as one rotation.
	together = time.Second
	// A change that never rests rolls after this many settling times.
	maxSettlings = 10
)

// A situation is what a decision needs to know of a workload.
type situation struct {
	now      time.Time
	settle   time.Duration
	revision string
	// rolls says that its Pods are behind, and that new ones could start.
	rolls bool
	// refreshed says that all the changes are keyfill's own refreshes, which are no part of an apply.
	refreshed bool
	// hasOthers says that it uses further filled Secrets, which may be part of the same rotation.
	hasOthers bool
}

// settling follows a workload's changes until they have rested.
type settling struct {
	revision string
	// first is the earliest change that is still to be rolled, and last the latest, rolled or not.
	first, last time.Time
	// restless says that a change came soon after one that was rolled or reverted.
	restless bool
}

// decide returns when the workload may roll, or the zero time if it need not.
func decide(s settling, now situation) (next settling, rollAt time.Time) {
	pending := !s.first.IsZero()
	if pending && !now.rolls && s.revision == now.revision && !s.restless {
		return settling{revision: s.revision}, time.Time{} // the workload's own deploy has taken the change along
	}
	if s.revision != now.revision && (now.rolls || pending) || now.rolls && !pending {
		soon := now.now.Sub(s.last) < now.settle
		if s.restless = soon && (s.restless || !pending); !soon || !pending {
			s.first = now.now
		}
		s.last = now.now
	}
	s.revision = now.revision
	if !now.rolls {
		if !s.restless {
			s.first = time.Time{}
		}
		return s, time.Time{}
	}
	rest := now.settle
	if now.refreshed && !s.restless {
		if rest = 0; now.hasOthers {
			rest = min(now.settle, together)
		}
	}
	if latest := s.first.Add(maxSettlings * now.settle); latest.Before(s.last.Add(rest)) {
		return s, latest
	}
	return s, s.last.Add(rest)
}

// rolled keeps the time of the last change, by which the next one can turn out restless.
func (s settling) rolled(revision string) settling {
	return settling{revision: revision, last: s.last}
}
