// Package webhook_test holds each released method and field of the types that are now aliases.
// "make lint" compares the rest of the API with the last release, but sees only an alias's name.
// If this file stops compiling, so do programs that use the release.
package webhook_test

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keyfill/keyfill/internal/config"
	"github.com/keyfill/keyfill/internal/hashkey"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/metrics"
	"github.com/keyfill/keyfill/resolver"
	"github.com/keyfill/keyfill/webhook/pod"
	"github.com/keyfill/keyfill/webhook/secret"
	"github.com/keyfill/keyfill/webhook/workload"
)

var (
	_ interface {
		Check(context.Context, resolver.Tenant, *corev1.Secret) error
		Try(context.Context, resolver.Tenant, *corev1.Secret) error
		FillCompanion(context.Context, resolver.Tenant, *corev1.Secret) (*corev1.Secret, error)
	} = (*secret.Filler)(nil)
	_ interface {
		Start(context.Context) error
		Reconsider()
		Freshen(context.Context, types.NamespacedName, time.Time) error
		Health() metrics.Health
		StoreHealth() map[string]metrics.StoreHealth
	} = (*secret.Refresher)(nil)
	_ interface {
		error
		Unwrap() error
	} = (*secret.KeyError)(nil)

	_ interface {
		Start(context.Context) error
	} = (*pod.Collector)(nil)
	_ interface {
		Check(context.Context, string, *corev1.PodTemplateSpec) error
	} = (*pod.Companions)(nil)

	_ interface {
		Run(context.Context)
		Synced() bool
		TemplateAnnotations(string) []kube.Annotations
	} = (*workload.Index)(nil)
	_ interface {
		PodRevision(context.Context, *corev1.Pod) (string, error)
		Answer(context.Context, string, json.RawMessage) (json.RawMessage, error)
	} = (*workload.Observer)(nil)
	_ func(context.Context, json.RawMessage) (json.RawMessage, error) = workload.Ask(nil)
)

// are compiles only if each field has exactly the type T.
func are[T any](...*T) {}

var _ = func(f secret.Filler, e secret.KeyError, s secret.Summary, d secret.Description, a secret.Answer, o *workload.Observer, u workload.Usage) {
	are[*resolver.Resolver](&f.Resolver)
	are[func() hashkey.Key](&f.Key, &o.Key)
	are[func() *config.Config](&f.Config, &o.Config)
	are[func(context.Context, string, json.RawMessage) (json.RawMessage, error)](&f.Inspect)

	are[string](&e.Key)
	are[error](&e.Err)

	are[[]string](&s.Keys, &s.Kept)
	are[bool](&s.Adopted, &s.Companion)

	are[bool](&d.Filled, &d.Immutable, &d.NeverRefreshed, &d.Companion)
	are[string](&d.Problem)
	are[[]string](&d.Sources)
	are[map[string][]string](&d.Keys)

	are[[]string](&a.Stores)
	are[string](&a.DefaultStore)
	are[json.RawMessage](&a.Body)

	are[*kube.Cluster](&o.Cluster)
	are[*workload.Index](&o.Index)

	are[string](&u.Secret, &u.Kind, &u.Name, &u.Pod, &u.Held)
	are[[]string](&u.Keys)
	are[bool](&u.AllKeys, &u.Watched, &u.Terminating, &u.Judged, &u.Current, &u.Stamped)
}
