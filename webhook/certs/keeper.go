// Package certs provides the webhook's serving certificate and makes the API server trust it.
//
// In mode self, the Secret NAME-tls holds a CA and a serving certificate for the hosts that the
// MutatingWebhookConfiguration NAME calls. Every replica keeps both objects right, with no
// leader: each write is conditional on the version that was read. Deleting the Secret
// replaces the CA, without a failed admission.
//
// In mode cert-manager, the Certificate NAME fills the Secret NAME-cert-manager instead.
package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	admissioninformers "k8s.io/client-go/informers/admissionregistration/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	aggregator "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset"
	aggregatorinformers "k8s.io/kube-aggregator/pkg/client/informers/externalversions/apiregistration/v1"

	"github.com/keyfill/keyfill/internal/aggregation"
)

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// Options says where a Keeper finds its objects.
type Options struct {
	Client kubernetes.Interface
	// Namespace is keyfill's own. Name is that of its MutatingWebhookConfiguration.
	Namespace, Name string
	Log             logr.Logger
	// Aggregator, if set, keeps the CA in keyfill's APIService too.
	Aggregator aggregator.Interface
}

// A Keeper holds the serving certificate in memory and keeps it valid and trusted.
// Its methods are safe for concurrent use.
type Keeper struct {
	opts       Options
	schedule   schedule
	secretName string
	sync       func(context.Context) error // one pass of the mode's work

	served  atomic.Pointer[state] // nil until the entries have trusted a certificate
	failure atomic.Pointer[error] // of the latest attempt that failed

	// Only Start's goroutine uses these.
	remembered *state
	trust      trust
}

// NewSelf returns a Keeper that is its own CA. It does nothing until Start.
func NewSelf(opts Options) *Keeper {
	k := &Keeper{opts: opts, schedule: defaultSchedule, secretName: opts.Name + selfSuffix}
	k.sync = k.syncSelf
	return k
}

// Start keeps the certificate until ctx ends, and then returns nil. Call it once, on every replica.
// It outlasts API errors and waits for a webhook configuration that does not exist yet.
func (k *Keeper) Start(ctx context.Context) error {
	var watches wait.Group
	defer watches.Wait()
	ctx, stop := context.WithCancel(logr.NewContext(ctx, k.opts.Log))
	defer stop()
	changed, err := k.watch(ctx, &watches)
	if err != nil {
		return err
	}

	// The limit matters only if something else keeps undoing keyfill's writes.
	limit := rate.NewLimiter(2, 20)
	retry := firstRetry
	for limit.Wait(ctx) == nil {
		pause := k.schedule.checkEvery
		if err := k.syncInTime(ctx); err == nil {
			retry = firstRetry
		} else if errors.Is(err, errSettling) {
			pause = k.schedule.settleDelay / 4
			k.failure.Store(&err)
		} else if ctx.Err() == nil {
			pause, retry = retry, min(2*retry, lastRetry)
			if !lostRace(err) {
				k.failure.Store(&err)
				k.opts.Log.Error(err, "Cannot keep the webhook certificate", "retryIn", pause.String())
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(pause):
		}
	}
	return nil
}

func (k *Keeper) syncInTime(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	return k.sync(ctx)
}

// NeedLeaderElection tells a controller-runtime manager to run Start on every replica.
func (*Keeper) NeedLeaderElection() bool { return false }

// GetCertificate is for [tls.Config].
func (k *Keeper) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	s := k.served.Load()
	if s == nil {
		return nil, k.whyNone()
	}
	return &s.serving.Certificate, nil
}

// Ready returns nil from when every webhook entry has trusted the certificate until it expires.
// It does not call the API server.
func (k *Keeper) Ready() error {
	switch end := k.NotAfter(); {
	case end.IsZero():
		return k.whyNone()
	case time.Now().After(end):
		return k.withCause("the webhook certificate expired at " + end.Format(time.RFC3339))
	}
	return nil
}

// NotAfter returns when the served certificate or its CA expires, or the zero time if there is none yet.
func (k *Keeper) NotAfter() time.Time {
	s := k.served.Load()
	if s == nil {
		return time.Time{}
	}
	return s.notAfter()
}

func (k *Keeper) whyNone() error { return k.withCause("no webhook certificate yet") }

func (k *Keeper) withCause(problem string) error {
	if err := k.failure.Load(); err != nil {
		return fmt.Errorf("%s: %w", problem, *err)
	}
	return errors.New(problem)
}

// watch signals each change of the Secret, the webhook configuration or the APIService, until ctx ends.
func (k *Keeper) watch(ctx context.Context, group *wait.Group) (<-chan struct{}, error) {
	named := func(name string) func(*metav1.ListOptions) {
		return func(o *metav1.ListOptions) {
			o.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
		}
	}
	configs := admissioninformers.NewFilteredMutatingWebhookConfigurationInformer(k.opts.Client, 0, nil, named(k.opts.Name))
	secrets := coreinformers.NewFilteredSecretInformer(k.opts.Client, k.opts.Namespace, 0, nil, named(k.secretName))
	if err := secrets.SetTransform(withoutData); err != nil {
		return nil, fmt.Errorf("watching the certificate Secret: %w", err)
	}

	informers := []cache.SharedIndexInformer{configs, secrets}
	if k.opts.Aggregator != nil {
		informers = append(informers, aggregatorinformers.NewFilteredAPIServiceInformer(k.opts.Aggregator, 0, nil, named(aggregation.APIService)))
	}

	changed := make(chan struct{}, 1)
	signal := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	handler := cache.ResourceEventHandlerFuncs{AddFunc: signal, DeleteFunc: signal, UpdateFunc: func(_, obj any) { signal(obj) }}
	for _, informer := range informers {
		if _, err := informer.AddEventHandler(handler); err != nil {
			return nil, fmt.Errorf("watching for certificate changes: %w", err)
		}
		group.StartWithContext(ctx, informer.RunWithContext)
	}
	return changed, nil
}

func withoutData(obj any) (any, error) {
	if secret, ok := obj.(*corev1.Secret); ok {
		secret.Data, secret.Annotations = nil, nil
	}
	return obj, nil
}
