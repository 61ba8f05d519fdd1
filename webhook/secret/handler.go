package secret

import (
	"context"
	"errors"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/keyfill/keyfill/internal/admit"
	"github.com/keyfill/keyfill/internal/kube"
)

// NewHandler returns the webhook that fills Secrets.
func NewHandler(filler *Filler, client kubernetes.Interface) admit.Func {
	access := newAccessCheck(client.AuthorizationV1().SubjectAccessReviews())
	return func(ctx context.Context, req admission.Request) (admit.Verdict, error) {
		c, err := decodeChange(req)
		if err != nil {
			return admit.Verdict{}, err
		}
		if filler.Inspect != nil && ptr.Deref(req.DryRun, false) && c.request.isInquiry() {
			if err := access.check(ctx, req.UserInfo, req.Namespace); err != nil {
				return admit.Verdict{}, err
			}
			return filler.answer(ctx, c)
		}
		p, planErr := planInTurn(ctx, req.Namespace, filler.terms(), c)
		if p.needsAccess {
			if err := access.check(ctx, req.UserInfo, req.Namespace); err != nil {
				return admit.Verdict{}, err
			}
		}
		o, err := filler.admit(ctx, kube.LiveTenant(ctx, client, req.Namespace), p, planErr)
		if err != nil {
			return admit.Verdict{}, err
		}
		patch := append(admit.PatchMap("/data", c.next.Data, o.data),
			admit.PatchMap("/metadata/annotations", c.next.Annotations, o.annotations)...)
		if c.onlyReassignsFields(o) {
			patch = append(patch, jsonpatch.NewOperation("add", "/metadata/managedFields", c.old.ManagedFields))
		}
		return admit.Verdict{Patch: patch, Warnings: admit.Warnings(o.warnings...)}, nil
	}
}

func decodeChange(req admission.Request) (change, error) {
	decode := func(raw []byte) (*corev1.Secret, error) {
		var secret corev1.Secret
		if json.Unmarshal(raw, &secret) != nil { // the decoder's message could quote a value
			return nil, errors.New("the request does not hold a Secret; check the webhook's rules")
		}
		secret.Namespace = req.Namespace
		return &secret, nil
	}
	var c change
	var err error
	if c.next, err = decode(req.Object.Raw); err != nil || req.Operation != admissionv1.Update {
		return c, err
	}
	if c.old, err = decode(req.OldObject.Raw); err != nil {
		return c, err
	}
	c.manager, c.request = admit.FieldManager(req), pendingRequest(c.old, c.next)
	return c, nil
}
