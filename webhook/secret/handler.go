// Package secret is the webhook that fills Secrets.
package secret

import (
	"context"
	"errors"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/keyfill/keyfill/internal/admit"
	"github.com/keyfill/keyfill/internal/fill"
	"github.com/keyfill/keyfill/internal/kube"
)

// NewHandler returns the webhook.
func NewHandler(filler *Filler, client kubernetes.Interface) admit.Func {
	access := newAccessCheck(client.AuthorizationV1().SubjectAccessReviews())
	return func(ctx context.Context, req admission.Request) (_ admit.Verdict, err error) {
		write := fill.Write{
			DryRun: ptr.Deref(req.DryRun, false), Tenant: kube.LiveTenant(ctx, client, req.Namespace),
			CheckAccess: func() error { return access.check(ctx, req.UserInfo, req.Namespace) },
		}
		if write.Next, err = decode(req.Object.Raw, req.Namespace); err == nil && req.Operation == admissionv1.Update {
			write.Manager = admit.FieldManager(req)
			write.Old, err = decode(req.OldObject.Raw, req.Namespace)
		}
		if err != nil {
			return admit.Verdict{}, err
		}
		return fill.Admit(ctx, filler, write)
	}
}

func decode(raw []byte, namespace string) (*corev1.Secret, error) {
	var secret corev1.Secret
	if json.Unmarshal(raw, &secret) != nil { // the decoder's message could quote a value
		return nil, errors.New("the request does not hold a Secret; check the webhook's rules")
	}
	secret.Namespace = namespace
	return &secret, nil
}
