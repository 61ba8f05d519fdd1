package collect

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"

	"github.com/keyfill/keyfill/internal/podref"
	"github.com/keyfill/keyfill/resolver/store"
)

func TestDecide(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	unusedFor := func(age time.Duration) []stored {
		return []stored{{name: "a", unusedSince: strconv.FormatInt(now.Add(-age).Unix(), 10)}}
	}
	type needs = map[string]podref.Refs
	for name, tc := range map[string]struct {
		situation
		want  []action
		after time.Duration
	}{
		"nothing":            {},
		"in use":             {situation{existing: []stored{{name: "a"}}, needed: needs{"a": nil}}, nil, 5 * time.Minute},
		"newly unused":       {situation{existing: []stored{{name: "a"}}}, []action{label}, 5 * time.Minute},
		"damaged label":      {situation{existing: []stored{{name: "a", unusedSince: "x"}}}, []action{label}, 5 * time.Minute},
		"under an hour":      {situation{existing: unusedFor(time.Hour - time.Second)}, nil, 5 * time.Minute},
		"an hour":            {situation{existing: unusedFor(time.Hour)}, []action{remove}, 5 * time.Minute},
		"terminating":        {situation{existing: []stored{{name: "a", unusedSince: "1", terminating: true}}}, nil, 5 * time.Minute},
		"full, newly unused": {situation{existing: []stored{{name: "a"}}, quotaFull: true}, []action{label}, 15 * time.Second},
		"full, too recent":   {situation{existing: unusedFor(59 * time.Second), quotaFull: true}, nil, 15 * time.Second},
		"full, used again":   {situation{existing: unusedFor(2 * time.Hour), needed: needs{"a": nil}, quotaFull: true}, []action{unlabel}, 15 * time.Second},
		"full, one missing":  {situation{existing: unusedFor(time.Minute), needed: needs{"b": sampleRefs}, quotaFull: true}, []action{remove, create}, 15 * time.Second},
		"needed copy":        {situation{existing: []stored{{name: "a", copied: true}}, needed: needs{"a": sampleRefs}}, []action{create}, 5 * time.Minute},
	} {
		tc.now = now
		steps, after := decide(tc.situation)
		var got []action
		for _, s := range steps {
			got = append(got, s.action)
		}
		if !slices.Equal(got, tc.want) || after != tc.after {
			t.Errorf("%s: got %v and the next sweep in %v, want %v and %v", name, got, after, tc.want, tc.after)
		}
	}
}

func TestFailureRaisesOneEventWhileItLasts(t *testing.T) {
	secrets := schema.GroupResource{Resource: "secrets"}
	forbidden := apierrors.NewForbidden(secrets, "a", errors.New("a policy"))
	recorder, state := events.NewFakeRecorder(10), &tracking{}
	for i, tc := range []struct {
		action  action
		err     error
		event   string
		retries bool
	}{
		{remove, forbidden, "cannot delete", false},
		{remove, forbidden, "", false},
		{remove, apierrors.NewConflict(secrets, "a", errors.New("changed")), "", true},
		{remove, forbidden, "a policy", false},
		{create, fmt.Errorf("s:db: %w", store.ErrUnavailable), "cannot create", true},
		{create, fmt.Errorf("s:db: %w", store.ErrAbsent), "not found", false},
	} {
		s := &sweep{Collector: &Collector{events: recorder}, tracking: state, after: sweepEvery, failures: []failure{{step{action: tc.action, stored: stored{name: "a"}}, tc.err}}}
		result, err := s.report(t.Context(), nil)
		var event string
		if len(recorder.Events) > 0 {
			event = <-recorder.Events
		}
		if retries := err != nil || result.Retry; retries != tc.retries || (event == "") != (tc.event == "") || !strings.Contains(event, tc.event) {
			t.Errorf("sweep %d: got the event %q, %+v and %v", i, event, result, err)
		}
	}
}
