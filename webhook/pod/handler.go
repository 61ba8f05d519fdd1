// Package pod admits Pods. It moves their references into a companion Secret, which is filled and
// refreshed like any other, and stamps each Pod with the revision that it starts with.
package pod

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/keyfill/keyfill/internal/admit"
	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/podref"
	"github.com/keyfill/keyfill/webhook/workload"
)

// NewHandler returns the webhook for Pods.
func NewHandler(companions *Companions, observer *workload.Observer) admit.Func {
	return func(ctx context.Context, req admission.Request) (admit.Verdict, error) {
		if len(req.Object.Raw) > maxPodBytes {
			return admitOversized(req.Object.Raw)
		}
		var pod corev1.Pod
		if err := json.Unmarshal(req.Object.Raw, &pod); err != nil {
			return admit.Verdict{}, fmt.Errorf("the Pod cannot be read: %w", err)
		}
		pod.Namespace = req.Namespace
		problems := annotation.OnPod.Unknown(pod.Annotations)

		var verdict admit.Verdict
		if refs := podref.Read(pod.Annotations); refs != nil {
			err := checkLimits(pod.Annotations, refs)
			if err != nil {
				return verdict, err
			}
			if verdict.Patch, err = inject(companions.filler.Resolver.Syntax(), pod.Annotations, &pod.Spec); err != nil {
				return verdict, errors.Join(err, checkReferences(refs, companions.checkIn(ctx, pod.Namespace)))
			}
			if err := companions.ensure(ctx, pod.Namespace, refs, ptr.Deref(req.DryRun, false)); err != nil {
				return verdict, err
			}
		}

		revision, err := observer.PodRevision(ctx, &pod)
		stamped := admit.With(pod.Annotations, annotation.Revision, revision)
		if err == nil && annotation.Room(stamped) < 0 {
			err = errNoRoomForStamp
		}
		if err != nil {
			problems = append(problems, notStamped(err))
		} else {
			verdict.Patch = append(verdict.Patch, admit.PatchMap("/metadata/annotations", pod.Annotations, stamped)...)
		}
		verdict.Warnings = admit.Warnings(problems...)
		return verdict, nil
	}
}

func notStamped(cause error) error { return fmt.Errorf("the Pod was not stamped: %w", cause) }

// admitOversized reads only the annotations. A Pod that asks nothing of keyfill is never refused.
func admitOversized(raw []byte) (admit.Verdict, error) {
	var pod struct {
		Metadata struct {
			Annotations map[string]string `json:"annotations"`
		} `json:"metadata"`
	}
	if json.Unmarshal(raw, &pod) == nil && podref.Read(pod.Metadata.Annotations) != nil {
		return admit.Verdict{}, errPodTooLarge
	}
	return admit.Verdict{Warnings: admit.Warnings(notStamped(errPodTooLarge))}, nil
}
