package model

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

type event struct{ object, reason string }

// A recorder keeps keyfill's events.
type recorder struct {
	world  *world
	events guarded[[]event]
}

func (r *recorder) Eventf(regarding, _ runtime.Object, _, reason, _, note string, args ...any) {
	name, message := regarding.(*corev1.ObjectReference).Name, fmt.Sprintf(note, args...)
	r.world.checkNoValueIn("an event", message)
	r.world.logf("event %s on %s: %s", reason, name, message)
	r.events.change(func(events *[]event) { *events = append(*events, event{name, reason}) })
}

func (r *recorder) count(object, reason string) (n int) {
	for _, e := range r.events.get() {
		if e == (event{object, reason}) {
			n++
		}
	}
	return n
}
