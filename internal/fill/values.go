package fill

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyfill/keyfill/resolver/ref"
	"github.com/keyfill/keyfill/resolver/store"
)

// values are the keys that a Secret's references give.
type values struct {
	data map[string][]byte
	// spans are those of the inline keys in data.
	spans  map[string][]span
	vacant []string
	reads  string
}

// carried takes the values from the Secret's previous.
func (p *plan) carried() values {
	v := values{data: map[string][]byte{}, spans: map[string][]span{}, vacant: p.previous.state.Vacant, reads: p.previous.state.Reads}
	for _, key := range p.previous.state.Keys {
		if p.stillRefers(key) {
			v.data[key], v.spans[key] = p.previous.Data[key], p.previous.state.Inline[key].Spans
		}
	}
	return v
}

// evaluate takes the values from what was read, and reports every key that fails.
func (p *plan) evaluate(lookup ref.Lookup) (values, error) {
	v := values{data: map[string][]byte{}, spans: map[string][]span{}}
	if p.action == refresh {
		lookup = p.holdingOn(lookup)
	}
	// Keys that a later reference replaces count too, so leave room. The result is checked exactly.
	evaluator := ref.NewEvaluator(lookup, corev1.MaxSecretSize*min(2, 1+len(p.references.from)))
	var problems []error
	for _, line := range p.references.from {
		fields, err := evaluator.Fields(line)
		if problems = append(problems, forFrom(err)); errors.Is(err, ref.ErrTooLarge) {
			return v, errors.Join(problems...)
		}
		maps.Copy(v.data, fields)
	}
	for _, key := range slices.Sorted(maps.Keys(p.references.keys)) {
		rendered, err := evaluator.Render(p.references.keys[key])
		if problems = append(problems, forKey(key, err)); errors.Is(err, ref.ErrTooLarge) {
			break
		}
		if _, inline := p.inline[key]; inline && rendered.Omitted {
			delete(v.data, key) // a field of keyfill.io/from would hide that it has a template
		}
		if err != nil || rendered.Omitted {
			continue
		}
		v.data[key] = rendered.Value
		for _, s := range rendered.Spans {
			v.spans[key] = append(v.spans[key], span(s))
		}
	}
	for _, source := range p.references.sources {
		if secret, err := lookup(source); err != nil || isEmpty(secret) || !evaluator.Gave(source) {
			v.vacant = append(v.vacant, sourceName(source))
		}
	}
	slices.Sort(v.vacant)
	return v, errors.Join(problems...)
}

// holdingOn makes a fault of a secret that gave a value and is now gone or empty, which "optional"
// and "default" would otherwise follow.
func (p *plan) holdingOn(lookup ref.Lookup) ref.Lookup {
	return func(source ref.Source) (store.Secret, error) {
		secret, err := lookup(source)
		switch {
		case slices.Contains(p.previous.state.Vacant, sourceName(source)):
		case errors.Is(err, store.ErrAbsent):
			err = lostError(err.Error())
		case err == nil && isEmpty(secret):
			err = lostError("the secret is now empty")
		}
		return secret, err
	}
}

type lostError string

func (e lostError) Error() string { return fmt.Sprintf("%s, so the last value stays", string(e)) }
func (lostError) Fix() string     { return "restore the secret in the store, or change the reference" }

func isEmpty(secret store.Secret) bool {
	if fields, ok := secret.RevealFields(); ok {
		return len(fields) == 0
	}
	payload := strings.TrimSpace(secret.RevealPayload())
	inside, open := strings.CutPrefix(payload, "{")
	return payload == "" || open && strings.TrimSpace(inside) == "}"
}
