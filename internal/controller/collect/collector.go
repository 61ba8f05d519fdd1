// Package collect is the loop that deletes unused companion Secrets, and makes missing ones again.
package collect

import (
	"context"
	"errors"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/companion"
	"github.com/keyfill/keyfill/internal/controller/loop"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/mirror"
	"github.com/keyfill/keyfill/internal/podref"
	"github.com/keyfill/keyfill/internal/usage"
	"github.com/keyfill/keyfill/resolver/store"
)

const (
	keepUnusedFor = time.Hour
	sweepEvery    = 5 * time.Minute
	// One sweep makes missing companions for this long, from this many bytes of references. The
	// rest are left to the next, so that no namespace holds up the others.
	makeFor         = 30 * time.Second
	maxMissingBytes = 8 << 20
)

// A Collector deletes the companions that nothing needs, and makes missing ones again. It runs on
// the leader, a namespace at a time.
//
// A Pod is admitted a moment before it can be listed, so a list alone cannot prove a companion
// unused. The Collector first labels it, and each admission takes that label off.
type Collector struct {
	companions *companion.Companions
	cluster    *kube.Cluster
	workloads  *usage.Index
	loop       *loop.Loop[string, struct{}]
}

// New returns a Collector that does nothing until Start.
func New(companions *companion.Companions, cluster *kube.Cluster, workloads *usage.Index) *Collector {
	return &Collector{companions, cluster, workloads, loop.New[string, struct{}]("companions", 2, func(namespace string) string { return namespace })}
}

// Start collects until ctx ends. The mirrors and the index must have filled.
func (c *Collector) Start(ctx context.Context) error {
	err := errors.Join(
		c.cluster.Namespaces.Subscribe(ctx, func(change mirror.Change[kube.Labels]) {
			if change.Initial || change.Before != nil { // a new namespace has no Pod yet
				c.loop.Add(change.Name)
			}
		}),
		c.cluster.Secrets.Subscribe(ctx, c.secretChanged),
	)
	return errors.Join(err, c.loop.Run(ctx, func(ctx context.Context, namespace string, _ *struct{}) (loop.Result, error) {
		return loop.Result{Forget: true}, c.sweep(ctx, namespace)
	}))
}

func (c *Collector) secretChanged(change mirror.Change[kube.Annotations]) {
	switch before, after := change.Before, change.After; {
	case before == nil:
		if companion.Is(change.Namespace, change.Name, after.Summary) {
			c.loop.AddAfter(change.Namespace, sweepEvery)
		}
	case !companion.Is(change.Namespace, change.Name, before.Summary):
	case after == nil || after.Summary[annotation.Revision] == before.Summary[annotation.Revision]: // not a refresh
		c.loop.Add(change.Namespace)
	}
}

func (c *Collector) sweep(ctx context.Context, namespace string) error {
	if !c.cluster.Enabled(namespace) {
		return nil
	}
	// Companions are listed before their users, so an admission in between fails the deletion.
	var existing []metav1.ObjectMeta
	_, err := mirror.Each(ctx, c.cluster.Client.CoreV1().Secrets(namespace).List,
		metav1.ListOptions{LabelSelector: annotation.CompanionLabel}, func(s *corev1.Secret) {
			if companion.Is(namespace, s.Name, s.Annotations) {
				existing = append(existing, metav1.ObjectMeta{
					Namespace: namespace, Name: s.Name, UID: s.UID, ResourceVersion: s.ResourceVersion, Labels: unusedLabel(s.Labels),
				})
			}
		})
	if err != nil {
		return err
	}
	needed, err := c.needed(ctx, namespace, existing)
	if err != nil {
		return err
	}
	if len(existing)+len(needed) > 0 {
		c.loop.AddAfter(namespace, sweepEvery)
	}
	var problems []error
	for _, companion := range existing {
		_, isNeeded := needed[companion.Name]
		problems = append(problems, client.IgnoreNotFound(c.judge(ctx, companion, isNeeded)))
		delete(needed, companion.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, makeFor)
	defer cancel()
	for _, refs := range needed {
		if refs == nil || ctx.Err() != nil {
			continue
		}
		if err := c.companions.Ensure(ctx, namespace, refs, false); errors.Is(err, store.ErrUnavailable) {
			problems = append(problems, err)
		} else if err != nil { // each Pod's admission reports the same
			logf.FromContext(ctx).V(1).Info("Cannot make a companion", "namespace", namespace, "reason", err.Error())
		}
	}
	return errors.Join(problems...)
}

func unusedLabel(labels map[string]string) map[string]string {
	if since, marked := labels[annotation.UnusedSinceLabel]; marked {
		return map[string]string{annotation.UnusedSinceLabel: since}
	}
	return nil
}

func (c *Collector) judge(ctx context.Context, companion metav1.ObjectMeta, needed bool) error {
	name := types.NamespacedName{Namespace: companion.Namespace, Name: companion.Name}
	label, marked := companion.Labels[annotation.UnusedSinceLabel]
	since, unreadable := strconv.ParseInt(label, 10, 64)
	switch {
	case needed && marked:
		return c.companions.MarkUnused(ctx, name, "", "")
	case needed:
		return nil
	case unreadable != nil:
		return c.companions.MarkUnused(ctx, name, companion.ResourceVersion, strconv.FormatInt(time.Now().Unix(), 10))
	case time.Since(time.Unix(since, 0)) < keepUnusedFor:
		return nil
	}
	return c.cluster.Client.CoreV1().Secrets(name.Namespace).Delete(ctx, name.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &companion.UID, ResourceVersion: &companion.ResourceVersion},
	})
}

// needed returns the companions that a Pod or template uses. Those to be made again come with
// their references.
func (c *Collector) needed(ctx context.Context, namespace string, existing []metav1.ObjectMeta) (map[string]podref.Refs, error) {
	exists := make(map[string]bool, len(existing))
	for _, companion := range existing {
		exists[companion.Name] = true
	}
	needed, held := map[string]podref.Refs{}, 0
	need := func(name string, refs podref.Refs) {
		if needed[name] != nil {
			return
		}
		if needed[name] = nil; !exists[name] && held < maxMissingBytes {
			needed[name] = refs
			for key, text := range refs {
				held += len(key) + len(text)
			}
		}
	}
	template := func(annotations map[string]string) {
		if refs := podref.Read(annotations); refs != nil {
			need(refs.Companion(), refs)
		}
	}
	for _, annotations := range c.workloads.TemplateAnnotations(namespace) {
		template(annotations)
	}
	api, all := c.cluster.Client, metav1.ListOptions{}
	_, podErr := mirror.Each(ctx, api.CoreV1().Pods(namespace).List, all, func(pod *corev1.Pod) {
		// A Pod's annotations can be edited. Its spec cannot.
		refs := podref.Read(pod.Annotations)
		own := refs.Companion()
		for _, name := range usage.SecretsOf(&pod.Spec) {
			if refs != nil && name == own {
				need(name, refs)
			} else if exists[name] {
				need(name, nil)
			}
		}
	})
	_, setErr := mirror.Each(ctx, api.AppsV1().ReplicaSets(namespace).List, all, func(set *appsv1.ReplicaSet) {
		if history := ptr.Deref(set.Spec.Replicas, 1) == 0 && metav1.GetControllerOfNoCopy(set) != nil; !history {
			template(set.Spec.Template.Annotations)
		}
	})
	_, jobErr := mirror.Each(ctx, api.BatchV1().Jobs(namespace).List, all, func(job *batchv1.Job) {
		template(job.Spec.Template.Annotations)
	})
	_, cronErr := mirror.Each(ctx, api.BatchV1().CronJobs(namespace).List, all, func(cron *batchv1.CronJob) {
		template(cron.Spec.JobTemplate.Spec.Template.Annotations)
	})
	return needed, errors.Join(podErr, setErr, jobErr, cronErr)
}
