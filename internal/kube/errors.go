package kube

import (
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IsRejection reports whether a write was stopped by something other than keyfill or a passing
// state of the API server: a policy, a quota, a missing right, or someone else's webhook.
func IsRejection(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || strings.Contains(status.Error(), `.keyfill.io"`) {
		return false
	}
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || strings.Contains(status.Error(), `webhook "`)
}
