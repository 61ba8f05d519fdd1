package fill

import (
	"maps"

	"github.com/keyfill/keyfill/internal/annotation"
)

// After another webhook's change, the API server calls again with keyfill's own result as the new
// object. On create that is a restore. On update it would pass for a hand edit.

// resume keeps what a request has already been given, as the request itself is gone by then.
func (p *plan) resume() {
	if p.previous == nil || p.restoring || p.request != nil || p.manager != annotation.FieldManager {
		return
	}
	p.needsAccess = true // anyone can take that name, so it is guarded like a restore
	given, _ := historyOf(p.key, p.next)
	if given != nil && given.intact && given.state.HashKey == p.key.ID() && given.state.References == p.previous.state.References {
		p.previous = given
	}
}

// restoreTemplates puts the templates back into a new object that has a state of its own, so that it is
// planned as it was written. An old export is treated alike, and so brings back no old value.
func (p *plan) restoreTemplates() {
	if p.previous == nil || p.next.Annotations[annotation.State] == p.previous.Annotations[annotation.State] {
		return
	}
	given, _ := historyOf(p.key, p.next)
	if given == nil || given.state.HashKey != p.key.ID() {
		return
	}
	written := *p.next
	written.Data = map[string][]byte{}
	maps.Copy(written.Data, p.next.Data)
	for key, record := range given.state.Inline {
		if template, ok := given.template(p.key, key); ok && record.omitted() != has(p.next, key) {
			written.Data[key] = []byte(template)
		}
	}
	p.next = &written
}
