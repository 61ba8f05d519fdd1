package fill

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/hashkey"
	"github.com/keyfill/keyfill/resolver/ref"
)

// terms are what every decision is made under.
type terms struct {
	key        hashkey.Key
	syntax     ref.Syntax
	minRefresh time.Duration
}

// A change is one write to a Secret.
type change struct {
	// old is nil on create.
	old, next *corev1.Secret
	// manager is the writer's field manager, if it named one.
	manager string
	request *request
	// companion marks a Secret that keyfill makes for a Pod.
	companion bool
}

type action int

const (
	// carry keeps the values that the Secret has.
	carry action = iota
	// fill reads the stores for a new or changed Secret.
	fill
	// refresh reads the stores for an unchanged one, and holds on to values whose secret is gone.
	refresh
	// release lets go of a Secret that has no reference.
	release
	// disown makes a plain Secret of a copy from another namespace.
	disown
	// note changes only keyfill's own annotations.
	note
)

// A plan says what a change needs.
type plan struct {
	terms
	change
	action action
	spec   spec
	// previous is nil for a first fill. For a restore it is the new object itself.
	previous  *history
	restoring bool
	// inline holds the templates in data, by key.
	inline map[string]string
	// references is set if the stores are to be read.
	references *references
	// needsAccess says that the writer must be allowed to read Secrets.
	needsAccess bool
	warnings    []error
}

// planFill sets needsAccess even when it fails. Whether a restore's data matches its state is
// itself an answer about the values.
func planFill(t terms, c change) (*plan, error) {
	p := &plan{terms: t, change: c, inline: map[string]string{}}
	if !annotation.OptsIn(c.next.Annotations) {
		p.action = release
		return p, nil
	}
	if err := checkSize(c.next); err != nil {
		return p, err
	}
	if c.request != nil && (c.request.Error != "" || c.request.Acknowledge) {
		p.action = note
		return p, nil
	}
	if err := p.findPrevious(); err != nil || p.action == disown {
		return p, err
	}
	p.needsAccess = p.restoring
	p.resume()
	p.restoreTemplates()

	var specProblems error
	if p.spec, specProblems = readSpec(c.next.Annotations); p.spec.excess != nil {
		return p, p.spec.excess
	}
	edited := p.previous == nil || p.restoring ||
		!maps.Equal(usersAnnotations(p.previous.Annotations), usersAnnotations(c.next.Annotations))
	newInline, inlineProblems := p.findInline()
	if errors.Is(inlineProblems, ref.ErrTooLarge) {
		return p, inlineProblems
	}
	problems := []error{inlineProblems}
	if edited {
		problems = append(problems, specProblems, p.spec.checkRefresh(t.minRefresh), p.checkInlineList())
	} else if !p.previous.intact {
		problems = append(problems, specProblems)
	}

	added := p.previous == nil || newInline || p.addsAnnotatedReference()
	switch {
	case !p.spec.hasFrom && len(p.spec.values) == 0 && len(p.inline) == 0:
		p.action = release
	case added || !p.previous.intact || p.uncoversFrom() || p.forced():
		p.action, p.needsAccess = fill, p.needsAccess || added || !p.previous.intact
	case c.request != nil && (c.request.Manual || !isImmutable(c.old)):
		p.action = refresh
	}
	return p, errors.Join(append(problems, p.planReads())...)
}

var errTerminating = errors.New("this Secret is being deleted, so keyfill reads no store for it; " +
	"let the deletion finish, then create it again")

// planReads sets references, if the action needs them and may have them.
func (p *plan) planReads() (err error) {
	switch reads := p.action == fill || p.action == refresh; {
	case reads && p.old != nil && p.old.DeletionTimestamp != nil:
		// Its annotations can change without admission, so nothing shows that anyone was allowed
		// to write its references.
		return errTerminating
	case reads:
		p.references, err = parseReferences(p.syntax, p.spec, p.inline)
		return err
	case p.restoring:
		// A restore may name a store that is not configured yet, but is held to every limit.
		if _, err := parseReferences(p.syntax, p.spec, p.inline); errors.Is(err, ref.ErrTooLarge) {
			return err
		}
	}
	return nil
}

func (p *plan) findPrevious() error {
	var err error
	if p.previous, err = historyOf(p.key, p.old); p.previous != nil || err != nil {
		return err
	}
	if s, _ := parseState(p.next.Annotations[annotation.State]); s != nil && s.Namespace != p.next.Namespace {
		p.action = disown
		p.warnings = append(p.warnings, fmt.Errorf(
			"this is a copy of a Secret in namespace %q, so it is stored as a plain Secret; to have it filled here, leave out %s",
			s.Namespace, annotation.State))
		return nil
	}
	p.previous, err = historyOf(p.key, p.next)
	p.restoring = p.previous != nil
	return err
}

// findInline collects the templates in data, and reports whether any is new.
func (p *plan) findInline() (added bool, err error) {
	var problems problemList
	var count tally
	newDialect := p.previous != nil && p.previous.spec.dialect != p.spec.dialect
	for _, key := range slices.Sorted(maps.Keys(p.next.Data)) {
		if !p.spec.scans(key) {
			continue
		}
		value := p.next.Data[key]
		untouched := p.previous != nil && holds(p.previous.Secret, key, value)
		earlier, wasInline := p.previous.template(p.key, key)
		if wasInline && (untouched || string(value) == earlier) {
			p.inline[key], added = earlier, added || newDialect
			continue
		}
		if untouched && p.settled(key, newDialect) {
			continue
		}
		template, err := p.syntax.Inline(string(value), p.spec.dialect)
		refs, escapes := template.Refs(), template.Escapes()
		if err := count.add(refs, escapes); err != nil {
			return added, err
		}
		switch {
		case err != nil:
			if problems.add(forKey(key, err)); problems.full() {
				return added, problems.err()
			}
		case len(refs)+escapes > 0: // an escape needs a record too, or the text that it leaves would read as a reference
			p.inline[key], added = string(value), true
		case wasInline:
			p.warnings = append(p.warnings, fmt.Errorf("key %q no longer holds a reference, so it will not be refreshed", key))
		}
	}
	// Under another avp.kubernetes.io/path, the same template is another reference.
	kept := p.keepOmitted()
	return added || kept && newDialect, problems.err()
}

// settled reports that an unchanged value need not be scanned: it came from a store, or has been
// scanned before.
func (p *plan) settled(key string, newDialect bool) bool {
	if _, wasInline := p.previous.state.Inline[key]; wasInline {
		return false // its record does not fit it, so someone else wrote it
	}
	return p.previous.state.fills(key) || !p.restoring && !newDialect && p.previous.spec.scans(key)
}

// keepOmitted carries over the templates of keys that "optional" left out of data, and reports
// whether there is any.
func (p *plan) keepOmitted() (kept bool) {
	if p.previous == nil {
		return false
	}
	var before, after map[string]bool
	for key := range p.previous.state.Inline {
		template, ok := p.previous.state.omittedTemplate(p.key, key)
		if !ok || has(p.next, key) || !p.spec.scans(key) {
			continue
		}
		if before == nil {
			before, after = appliedKeys(p.previous.Secret), appliedKeys(p.next)
		}
		if removed := before[key] && !after[key]; !removed {
			p.inline[key], kept = template, true
		}
	}
	return kept
}

// checkInlineList catches a mistyped name, which would leave the real key's placeholder in place.
func (p *plan) checkInlineList() error {
	var problems problemList
	for _, key := range p.spec.inlineKeys {
		if _, omitted := p.inline[key]; !omitted && !has(p.next, key) && !problems.full() {
			problems.add(annotation.Problemf(annotation.Inline,
				`names the key %q, which the Secret does not have; list its keys, or write "true" for all`, key))
		}
	}
	return problems.err()
}

func (p *plan) addsAnnotatedReference() bool {
	before := p.previous.spec
	if p.spec.hasFrom && (!before.hasFrom || !sameFrom(p.syntax, before.from, p.spec.from)) {
		return true
	}
	for key, text := range p.spec.values {
		if earlier, ok := before.values[key]; !ok || !sameValue(p.syntax, earlier, text) {
			return true
		}
	}
	return false
}

// uncoversFrom reports that a removed reference may have been hiding a field of keyfill.io/from.
func (p *plan) uncoversFrom() bool {
	for key := range p.previous.spec.values {
		if _, still := p.spec.values[key]; !still && p.spec.hasFrom {
			return true
		}
	}
	return false
}

func (p *plan) forced() bool {
	return p.spec.force != "" && p.spec.force != p.previous.spec.force && !isImmutable(p.old)
}

// names reports whether key has a reference of its own.
func (p *plan) names(key string) bool {
	_, annotated := p.spec.values[key]
	_, inline := p.inline[key]
	return annotated || inline
}

// stillRefers reports whether the reference that filled key before is still there.
func (p *plan) stillRefers(key string) bool {
	_, annotated := p.previous.spec.values[key]
	_, inline := p.previous.state.Inline[key]
	return p.names(key) || !annotated && !inline && p.spec.hasFrom && sameFrom(p.syntax, p.previous.spec.from, p.spec.from)
}

func isImmutable(secret *corev1.Secret) bool {
	return secret != nil && secret.Immutable != nil && *secret.Immutable
}
