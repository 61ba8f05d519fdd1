package resolver

import (
	"errors"
	"fmt"

	"github.com/keyfill/keyfill/resolver/store"
)

// A fault is a failed read with what to do about it. Package ref shows the fix.
type fault struct {
	cause error
	fix   string
}

func (f *fault) Error() string { return f.cause.Error() }
func (f *fault) Unwrap() error { return f.cause }
func (f *fault) Fix() string   { return f.fix }

// outcome names an error's kind, for metrics and for telling whether a result changed.
func outcome(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, store.ErrAbsent):
		return "absent"
	case errors.Is(err, store.ErrDenied), errors.Is(err, ErrNoRule):
		return "denied"
	case errors.Is(err, store.ErrInvalid):
		return "invalid"
	case errors.Is(err, store.ErrUnusable):
		return "unusable"
	}
	return "unavailable"
}

// withFix adds advice to a store's error.
func withFix(storeName string, err error) error {
	if err == nil {
		return nil
	}
	var fix string
	switch outcome(err) {
	case "absent":
		fix = `check the path and the version, or add "| optional"`
	case "denied":
		fix = fmt.Sprintf("grant the identity that keyfill uses for store %q the right to read it", storeName)
	case "invalid":
		fix = "correct the reference"
	case "unusable":
		fix = "repair the secret in the store, or refer to another"
	default:
		if !errors.Is(err, store.ErrUnavailable) {
			err = fmt.Errorf("%w: %w", store.ErrUnavailable, err)
		}
		fix = fmt.Sprintf("check that store %q is up and that keyfill can reach it, then try again", storeName)
	}
	return &fault{cause: err, fix: fix}
}

var (
	errTimedOut = fmt.Errorf("%w: no answer in time", store.ErrUnavailable)
	errUnread   = fmt.Errorf("%w: not read yet", store.ErrUnavailable)
)
