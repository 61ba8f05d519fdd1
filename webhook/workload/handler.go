// Package workload is the webhook that stamps workloads.
package workload

import (
	"context"

	admissionv1 "k8s.io/api/admission/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/keyfill/keyfill/internal/admit"
	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/usage"
)

// A PodCheck finds what would refuse a template's Pods.
type PodCheck func(ctx context.Context, namespace string, template *corev1.PodTemplateSpec) error

// NewHandler returns the webhook. It never refuses a workload.
func NewHandler(observer *Observer, checkPods PodCheck) admit.Func {
	return func(ctx context.Context, req admission.Request) (admit.Verdict, error) {
		if admit.FieldManager(req) == annotation.FieldManager {
			return admit.Verdict{}, nil // the leader has decided
		}
		write := usage.Write{Namespace: req.Namespace, Next: req.Object.Raw, IsJob: req.Kind.Group == batchv1.GroupName, CheckPods: checkPods}
		if req.Operation == admissionv1.Update {
			write.Old = req.OldObject.Raw
		}
		return usage.Admit(ctx, observer, write), nil
	}
}
