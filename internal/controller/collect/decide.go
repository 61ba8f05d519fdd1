package collect

import (
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keyfill/keyfill/internal/podref"
)

const (
	keepUnused = time.Hour
	// keepUnusedIfFull is longer than the API server lets a create take, so a Pod that was admitted
	// before the label went on has been stored by then, or never will be.
	keepUnusedIfFull = time.Minute

	sweepEvery = 5 * time.Minute
	sweepSoon  = 15 * time.Second
)

// stored is one version of a companion.
type stored struct {
	name    string
	uid     types.UID
	version string
	// unusedSince is its label, if it has one.
	unusedSince string
	// copied says that it came from another namespace.
	copied, terminating bool
}

// A situation is what a decision needs to know of a namespace.
type situation struct {
	// now is from before the lists: a Pod stored since then may be missing from them.
	now      time.Time
	existing []stored
	// needed is by name. Those to be made again come with their references.
	needed map[string]podref.Refs
	// quotaFull says that the namespace has no room for another Secret.
	quotaFull bool
}

type action string

const (
	label   action = "label"
	unlabel action = "unlabel"
	remove  action = "delete"
	create  action = "create"
)

// A step is one action on one companion. Only create has refs.
type step struct {
	action action
	stored
	refs podref.Refs
}

// decide returns the steps, deletions before creations, and when to look again, or 0 if there is no need.
func decide(s situation) (steps []step, after time.Duration) {
	if len(s.existing)+len(s.needed) == 0 {
		return nil, 0
	}
	keep, after := keepUnused, sweepEvery
	if s.quotaFull {
		keep, after = keepUnusedIfFull, sweepSoon
	}
	for _, secret := range s.existing {
		_, needed := s.needed[secret.name]
		since, unreadable := strconv.ParseInt(secret.unusedSince, 10, 64)
		switch {
		case secret.terminating, needed && secret.unusedSince == "":
		case needed:
			steps = append(steps, step{action: unlabel, stored: secret})
		case unreadable != nil:
			steps = append(steps, step{action: label, stored: secret})
		case s.now.Sub(time.Unix(since, 0)) >= keep:
			steps = append(steps, step{action: remove, stored: secret})
		}
	}
	for name, refs := range s.needed { // in no order, so that a slow one cannot keep the same others waiting
		if refs != nil {
			steps = append(steps, step{create, stored{name: name}, refs})
		}
	}
	return steps, after
}
