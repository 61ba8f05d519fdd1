package rollout

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keyfill/keyfill/internal/usage"
)

func named(namespace, name string) usage.ID {
	return usage.ID{NamespacedName: types.NamespacedName{Namespace: namespace, Name: name}}
}

func TestStuckRolloutGivesUpItsSlotHoweverOftenItIsRolled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var woken []usage.ID
		s, a, b := newSlots(func(id usage.ID) { woken = append(woken, id) }), named("ns", "a"), named("ns", "b")
		if s.reserve(a, 1) > 0 || s.reserve(named("other", "a"), 1) > 0 || s.reserve(a, 1) > 0 {
			t.Fatal("a free slot was refused")
		}
		s.started(a, time.Now(), 2)
		time.Sleep(30 * time.Second)
		s.reserve(a, 1)
		s.started(a, time.Now(), 3)
		s.leave(a)
		wait := s.reserve(b, 1)
		if wait != 90*time.Second {
			t.Fatalf("the wait is %s, want the rest of two minutes", wait)
		}
		time.Sleep(wait)
		if s.reserve(a, 1) == 0 || s.reserve(b, 1) > 0 {
			t.Error("the stuck rollout kept its slot, or went ahead of one that waited")
		}
		s.started(b, time.Now(), 2)
		if s.finished(b, usage.Progress{Generation: 1}) || !s.finished(b, usage.Progress{Generation: 2}) {
			t.Error("a rollout is over only at its own generation")
		}
		woken = nil
		if s.release(b); !slices.Equal(woken, []usage.ID{a}) {
			t.Errorf("a free slot woke %v", woken)
		}
	})
}

func TestARefreshDoesNotWaitForAChangeThatADeployTookAlong(t *testing.T) {
	now := situation{now: time.Now(), settle: time.Hour, revision: "b", rolls: true}
	s, _ := decide(settling{}, now)
	now.rolls = false
	s, _ = decide(s, now)
	now.revision, now.rolls, now.refreshed = "c", true, true
	if _, rollAt := decide(s, now); !rollAt.Equal(now.now) {
		t.Errorf("it waits %s", rollAt.Sub(now.now))
	}
}

func TestWhenChangesRoll(t *testing.T) {
	for name, tc := range map[string]struct {
		// revisions has one letter for each second. The Pods start with "a".
		revisions            string
		refreshed, hasOthers bool
		want                 []int
	}{
		"an apply settles":                 {revisions: "abbbbb", want: []int{4}},
		"and so does its second half":      {revisions: "abbccccc", want: []int{6}},
		"a revert in time rolls nothing":   {revisions: "abbaaaaa"},
		"a refresh does not wait":          {revisions: "abbbbccc", refreshed: true, want: []int{1, 5}},
		"or only for the workload's other": {revisions: "abbb", refreshed: true, hasOthers: true, want: []int{2}},
		"a refresh soon after a roll does": {revisions: "abcccccc", refreshed: true, want: []int{1, 5}},
		"restless applies roll in the end": {revisions: "abcdefghijklmnopqrstuvwxyzABCDEFGH", want: []int{31}},
		"and so do restless refreshes":     {revisions: "abcdefghijklmnopqrstuvwxyzABCDEFGH", refreshed: true, want: []int{1, 32}},
		"also between two values":          {revisions: "ababababababababababababababababab", refreshed: true, want: []int{1, 32}},
	} {
		var s settling
		var got []int
		running, start := 'a', time.Now()
		for second, revision := range tc.revisions {
			now := situation{start.Add(time.Duration(second) * time.Second), 3 * time.Second, fmt.Sprint(revision), revision != running, tc.refreshed, tc.hasOthers}
			var rollAt time.Time
			if s, rollAt = decide(s, now); !rollAt.IsZero() && !rollAt.After(now.now) {
				s, running, got = s.rolled(now.revision), revision, append(got, second)
			}
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: rolled at the seconds %v, want %v", name, got, tc.want)
		}
	}
}
