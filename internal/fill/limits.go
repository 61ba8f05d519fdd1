package fill

import (
	"context"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyfill/keyfill/internal/admit"
	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/fair"
	"github.com/keyfill/keyfill/resolver/ref"
)

const (
	maxAnnotationBytes = validation.TotalAnnotationSizeLimitB
	maxNameLength      = utilvalidation.DNS1123SubdomainMaxLength
	// maxProblems ends the search in a Secret that is wrong throughout.
	maxProblems = 50
	// largeYAML is the size from which a text waits for parsingLargeYAML.
	largeYAML = 8 << 10
)

// parsingLargeYAML has large texts parsed one at a time. A YAML tree can take a hundred times the
// memory of its text, and nothing in it can be counted until it is whole.
var parsingLargeYAML sync.Mutex

// planningLargeYAML lets each namespace have one admission waiting for that lock.
var planningLargeYAML = fair.New(fair.Limits{Total: 16, Each: 1})

// planInTurn is planFill for a request, of which one namespace may send any number.
func planInTurn(ctx context.Context, namespace string, t terms, c change) (*plan, error) {
	if len(c.next.Annotations[annotation.Data]) > largeYAML || c.old != nil && len(c.old.Annotations[annotation.Data]) > largeYAML {
		release, ok := planningLargeYAML.Acquire(ctx, namespace, 1)
		if !ok {
			return &plan{terms: t, change: c}, fmt.Errorf("namespace %q has too many large objects under way; try again", namespace)
		}
		defer release()
	}
	return planFill(t, c)
}

func overLimit(limit, fix string) error {
	return fmt.Errorf("%w of %s; %s", ref.ErrTooLarge, limit, fix)
}

const spreadOut = "spread them over several Secrets"

var (
	errTooManyRefs         = overLimit("1,000 references in one object", spreadOut)
	errAnnotationsTooLarge = overLimit("256 KiB of annotations, with keyfill's state",
		"use server-side apply, or spread the keys over several Secrets")
)

// checkSize comes before any parsing, because the API server applies its own limits only after admission.
func checkSize(secret *corev1.Secret) error {
	if len(secret.Name) > maxNameLength {
		return overLimit("253 characters in a name", "shorten it")
	}
	// keyfill's own annotations may yet be replaced, so they count towards the total only in the outcome.
	total := 0
	for name, value := range secret.Annotations {
		if !annotation.IsBookkeeping(name) {
			total += len(name) + len(value)
		}
		if max(total, len(value)) > maxAnnotationBytes {
			return errAnnotationsTooLarge
		}
	}
	return nil
}

// A tally counts what one object's templates hold, so that parsing can stop at a limit.
type tally struct{ refs, refBytes, escapes int }

func (t *tally) add(refs []ref.Ref, escapes int) error {
	t.refs, t.escapes = t.refs+len(refs), t.escapes+escapes
	for _, r := range refs {
		t.refBytes += len(r.String())
	}
	switch {
	case t.refs > ref.MaxRefs:
		return errTooManyRefs
	case t.refBytes > maxAnnotationBytes:
		return overLimit("256 KiB of references in one object", spreadOut)
	case t.escapes > ref.MaxRefs:
		return overLimit(`1,000 "<!" escapes in one object`, "keep this text in a key that is not a template")
	}
	return nil
}

// A problemList keeps the first problems that it is given.
type problemList []error

func (l *problemList) add(errs ...error) {
	if !l.full() {
		*l = append(*l, admit.Flatten(errors.Join(errs...))...)
	}
}

func (l *problemList) full() bool { return len(*l) >= maxProblems }
func (l *problemList) err() error { return errors.Join(*l...) }
