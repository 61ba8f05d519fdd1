package collect

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keyfill/keyfill/internal/controller/loop"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/metrics"
	"github.com/keyfill/keyfill/resolver/store"
)

// maxEvents bounds the events of one sweep. The rest follow in later ones.
const maxEvents = 20

// report is the one way out of a reconcile. It raises the events, counts, and says what comes next.
func (s *sweep) report(ctx context.Context, err error) (loop.Result, error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return loop.Result{}, nil
	}
	if err != nil {
		metrics.CompanionFailures.WithLabelValues("list").Inc()
		return loop.Result{}, err
	}
	result, warned, raised := loop.Result{After: s.after}, map[string]string{}, 0
	for _, f := range s.failures {
		if apierrors.IsConflict(f.err) { // an admission or a refresh came first
			result.Retry = true
			continue
		}
		metrics.CompanionFailures.WithLabelValues(string(f.action)).Inc()
		if f.mayPass() {
			err = errors.Join(err, f.err)
		}
		message := fmt.Sprintf("keyfill cannot %s this companion Secret, and will try again: %.900s", f.action, f.err)
		if message != s.warned[f.name] {
			if raised++; raised > maxEvents {
				continue
			}
			s.warn(f.stored, message)
		}
		warned[f.name] = message
	}
	s.warned, result.Forget = warned, len(warned) == 0
	return result, err
}

// mayPass reports whether trying again before the next sweep could help.
func (f failure) mayPass() bool {
	_, fromAPIServer := errors.AsType[*apierrors.StatusError](f.err)
	return errors.Is(f.err, store.ErrUnavailable) || (fromAPIServer || f.action != create) && !kube.IsRejection(f.err)
}

func (s *sweep) warn(secret stored, message string) {
	if s.events != nil {
		regarding := &corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: s.namespace, Name: secret.name, UID: secret.uid}
		s.events.Eventf(regarding, nil, corev1.EventTypeWarning, "CompanionFailed", "Collect", "%s", message)
	}
}
