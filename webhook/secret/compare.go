package secret

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/keyfill/keyfill/internal/admit"
	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/metrics"
	"github.com/keyfill/keyfill/internal/mirror"
	"github.com/keyfill/keyfill/resolver"
	"github.com/keyfill/keyfill/resolver/ref"
	"github.com/keyfill/keyfill/resolver/store"
)

// An event's note may have 1 KiB.
const maxErrorLength = 1000

type comparison struct {
	fault, immutable, terminating bool
}

// Freshen brings a Secret up to what its stores held at notBefore, if keyfill refreshes it.
func (r *Refresher) Freshen(ctx context.Context, name types.NamespacedName, notBefore time.Time) error {
	entry, err := r.cluster.LoadSecret(ctx, name)
	if err != nil {
		return err
	}
	if entry == nil || Summarize(name.Namespace, entry.Summary) == nil {
		return nil
	}
	if asked, _ := readSpec(entry.Summary); asked.never {
		return nil
	}
	_, err = r.compare(ctx, name, notBefore)
	return err
}

// compare fills the live Secret in memory, and has admission do the same if that would change it.
func (r *Refresher) compare(ctx context.Context, name types.NamespacedName, notBefore time.Time) (comparison, error) {
	if err := r.pace.Wait(ctx); err != nil {
		return comparison{}, err
	}
	live, err := r.cluster.Client.CoreV1().Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return comparison{}, nil
	case err != nil:
		return comparison{}, err
	case live.DeletionTimestamp != nil: // its writes skip admission, so its references had no access check
		return comparison{terminating: true}, nil
	}
	if seen := r.update(name, func(t *tracking) { t.see(live.ResourceVersion) }).seen; seen.After(notBefore) {
		notBefore = seen
	}

	p, planErr := planFill(r.filler.terms(), change{old: live, next: live, request: &request{}})
	tenant := r.cluster.MirroredTenant(name.Namespace)
	o, reads, err := r.filler.run(ctx, tenant, p, planErr, resolver.Options{NotBefore: notBefore, Background: true})
	if latest := reads.Latest(); err == nil && !sameData(o.data, live.Data) && reads.AnyBefore(latest) {
		// Secrets that were rotated together should land together.
		o, reads, err = r.filler.run(ctx, tenant, p, nil, resolver.Options{NotBefore: latest, Background: true})
	}

	tooLarge := errors.Is(err, ref.ErrTooLarge)
	result := comparison{fault: err != nil, immutable: isImmutable(live)}
	switch {
	case errors.Is(err, store.ErrUnavailable):
		return result, kube.Retry{Reason: err.Error()}
	case err != nil:
		live, err = r.recordFault(ctx, live, err)
	case differs(live, o):
		live, err = r.refill(ctx, live, p, reads)
	}
	if err != nil {
		return result, err
	}
	r.update(name, func(t *tracking) {
		t.see(live.ResourceVersion)
		t.checked = live.ResourceVersion
		for target := range t.sums {
			read, ok := reads.ByTarget[target]
			if !ok && tooLarge {
				read.Sum = r.poller.lastSum(target) // or each poll of what was left unread would bring another comparison
			}
			t.sums[target] = read.Sum
		}
		t.listed = nil
		if p.references != nil && slices.ContainsFunc(p.references.sources, resolver.IsListing) {
			t.listed = make(map[resolver.Target]resolver.Sum, len(reads.ByTarget))
			for target, read := range reads.ByTarget {
				t.listed[target] = read.Sum
			}
			r.queue.Add(name) // to poll them
		}
	})
	return result, nil
}

// differs leaves out the digest of the reads: a field that nobody uses is not worth a write.
func differs(live *corev1.Secret, o outcome) bool {
	comparable := func(annotations map[string]string) map[string]string {
		if s, _ := parseState(annotations[annotation.State]); s != nil {
			s.Reads = ""
			return admit.With(annotations, annotation.State, s.String())
		}
		return annotations
	}
	return !sameData(live.Data, o.data) || !maps.Equal(comparable(live.Annotations), comparable(o.annotations))
}

func (r *Refresher) refill(ctx context.Context, live *corev1.Secret, p *plan, reads resolver.Reads) (*corev1.Secret, error) {
	name := types.NamespacedName{Namespace: live.Namespace, Name: live.Name}
	if err := r.consumers.Record(ctx, name); err != nil {
		return nil, err
	}
	written, err := r.send(ctx, live.ObjectMeta, request{Reads: readDigests(p.key, live.Namespace, live.Name, reads.Sums())})
	if err != nil {
		return nil, err
	}
	r.consumers.Refreshed(name, written.ResourceVersion)
	metrics.Refreshes.WithLabelValues("filled").Inc()
	if !sameData(live.Data, written.Data) {
		logf.FromContext(ctx).Info("Refreshed", "secret", name.String())
	}
	if live.Annotations[annotation.Error] != "" {
		r.events.Eventf(written, nil, corev1.EventTypeNormal, "Recovered", "Refresh", "The Secret is being refreshed again")
	}
	return written, nil
}

func (r *Refresher) recordFault(ctx context.Context, live *corev1.Secret, fault error) (*corev1.Secret, error) {
	message := admit.Message(fault)
	if len(message) > maxErrorLength {
		message = strings.ToValidUTF8(message[:maxErrorLength], "") + "…"
	}
	if live.Annotations[annotation.Error] == message {
		return live, nil
	}
	written, err := r.send(ctx, live.ObjectMeta, request{Error: message})
	if err != nil {
		return nil, err
	}
	metrics.Refreshes.WithLabelValues("fault").Inc()
	logf.FromContext(ctx).Info("Cannot refresh", "secret", live.Namespace+"/"+live.Name, "reason", message)
	r.events.Eventf(written, nil, corev1.EventTypeWarning, "RefreshFailed", "Refresh", "%s", message)
	return written, nil
}

func (r *Refresher) send(ctx context.Context, to metav1.ObjectMeta, req request) (*corev1.Secret, error) {
	written, err := r.cluster.Client.CoreV1().Secrets(to.Namespace).
		Patch(ctx, to.Name, types.MergePatchType, req.patch(to.ResourceVersion), kube.PatchOptions)
	if err == nil && written.Annotations[annotation.Request] != "" {
		return nil, errors.New("the API server did not call keyfill's webhook; check the MutatingWebhookConfiguration")
	}
	return written, err
}

// acknowledge ends an adoption once its workloads have recorded it. Otherwise one that lost its
// record later would roll for it again.
func (r *Refresher) acknowledge(ctx context.Context, entry *mirror.Entry[kube.Annotations]) error {
	if err := r.consumers.Record(ctx, entry.NamespacedName); err != nil {
		return err
	}
	_, err := r.send(ctx, metav1.ObjectMeta{Namespace: entry.Namespace, Name: entry.Name, ResourceVersion: entry.ResourceVersion},
		request{Acknowledge: true})
	return err
}

// letGo removes keyfill's own annotations from a Secret whose last reference is gone. Admission
// never sees that update, so that leaving works while keyfill is down.
func (r *Refresher) letGo(ctx context.Context, entry *mirror.Entry[kube.Annotations]) error {
	patch := kube.MetadataPatch{ResourceVersion: entry.ResourceVersion, Own: map[string]string{}}
	for name := range entry.Summary {
		if annotation.IsBookkeeping(name) {
			patch.Own[name] = ""
		}
	}
	// A copier would only put a mirror's annotations back.
	if s, _ := parseState(entry.Summary[annotation.State]); s == nil || s.Namespace != entry.Namespace {
		return nil
	}
	_, err := r.cluster.Client.CoreV1().Secrets(entry.Namespace).Patch(ctx, entry.Name, types.MergePatchType, patch.JSON(), kube.PatchOptions)
	return err
}
