package workload

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/hashkey"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/metrics"
	"github.com/keyfill/keyfill/internal/mirror"
)

const (
	// together is how far apart two writes to a store can be and still count as one rotation.
	together = time.Second
	// freshenWithin keeps a store that hangs from holding up a rollout for another's change.
	freshenWithin = 3 * time.Second
	// freshenAtOnce keeps one workload from booking up the pace that every refresh shares.
	freshenAtOnce = 16
)

// An assessment is a decision for one version of a workload.
type assessment struct {
	decision
	id    id
	entry *mirror.Entry[workload]
	key   hashkey.Key
	views []view
}

// active returns nil unless keyfill is to roll the workload.
func (c *Controller) active(ctx context.Context, i id) (*mirror.Entry[workload], error) {
	if !c.observer.Cluster.Enabled(i.Namespace) {
		return nil, nil
	}
	entry, err := c.index.load(ctx, i)
	if entry == nil || !c.observer.policy(&entry.Summary).rolls || entry.Summary.state().Version > summedVersion {
		return nil, err
	}
	return entry, nil
}

func (c *Controller) assess(ctx context.Context, i id, entry *mirror.Entry[workload]) (assessment, error) {
	key := c.observer.Key()
	views, err := c.observer.observe(ctx, key, i.Namespace, &entry.Summary, followedOnly)
	return assessment{decide(key.ID(), entry.Summary.state(), views), i, entry, key, views}, err
}

func (c *Controller) reconcile(ctx context.Context, i id) error {
	limit := c.observer.Config().Rollout.MaxConcurrent
	if known := c.index.get(i); known != nil && known.Summary.inert == "" {
		if wait := c.pacer.stillQueued(i, limit); wait > 0 {
			c.queue.AddAfter(i, wait)
			return nil
		}
	}
	entry, err := c.active(ctx, i)
	if err != nil {
		return err
	}
	if entry == nil {
		c.pacer.done(i)
		c.warnOfLack(assessment{id: i})
		c.warn(assessment{id: i}, reasonLimit, "")
		return nil
	}
	err = c.follow(ctx, i, entry, limit)
	switch a := (assessment{id: i, entry: entry}); {
	case isLimit(err):
		c.pacer.done(i)
		c.warn(a, reasonLimit, err.Error())
		return nil
	case err == nil:
		c.warn(a, reasonLimit, c.ignoredItems(&entry.Summary))
	}
	return err
}

// ignoredItems repeats admission's warning, which a workload that is older than its namespace's label never got.
func (c *Controller) ignoredItems(w *workload) string {
	var problems []error
	if _, more := firstItems(w.annotations[annotation.Watch]); more {
		problems = append(problems, tooManyItems(annotation.Watch))
	}
	reloader := c.observer.policy(w).reloader
	for _, kind := range []objectKind{secretKind, configMapKind} {
		problems = append(problems, reloader[kind].pastLimit)
	}
	if err := errors.Join(problems...); err != nil {
		return err.Error()
	}
	return ""
}

func (c *Controller) follow(ctx context.Context, i id, entry *mirror.Entry[workload], limit int) error {
	a, err := c.assess(ctx, i, entry)
	if err != nil {
		return err
	}
	c.warnOfLack(a)
	if !a.rolls() {
		c.pacer.done(i)
		return c.hold(ctx, a)
	}

	if _, err := entry.Summary.encode(current(a.key.ID(), a.views)); err != nil {
		return err
	}
	settled := c.pacer.settled(i, revision(a.key, a.views), c.settlingTime(a))
	wait := time.Until(settled)
	if wait <= 0 && entry.Summary.inert == "" {
		wait = c.pacer.reserve(i, limit)
	}
	if wait > 0 {
		c.queue.AddAfter(i, wait)
		return nil
	}
	err = c.freshenAndRoll(ctx, a, settled)
	c.enqueue(c.pacer.cancel(i))
	return err
}

// hold writes the record of a workload whose Pods stay as they are.
func (c *Controller) hold(ctx context.Context, a assessment) error {
	held, err := a.entry.Summary.encode(a.held)
	if err != nil || held == a.entry.Summary.annotations[annotation.State] {
		return err
	}
	_, err = c.index.patch(ctx, a.id, kube.MetadataPatch{
		ResourceVersion: a.entry.ResourceVersion,
		Own:             map[string]string{annotation.State: held},
	})
	return client.IgnoreNotFound(err)
}

// others are the workload's filled Secrets that have not changed yet.
func (a assessment) others() []types.NamespacedName {
	var names []types.NamespacedName
	changed := a.changedObjects()
	for _, v := range a.views {
		if v.filled != nil && !changed[v.object] {
			names = append(names, types.NamespacedName{Namespace: a.id.Namespace, Name: v.name})
		}
	}
	return names
}

// settlingTime gives the rest of an apply time to arrive. keyfill's own refresh is no part of one.
func (c *Controller) settlingTime(a assessment) time.Duration {
	settle, others := c.observer.Config().Rollout.Settle.Duration, a.others()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range a.changed {
		if v.kind != secretKind || c.refreshed[types.NamespacedName{Namespace: a.id.Namespace, Name: v.name}] != v.version {
			return settle
		}
	}
	if len(others) > 0 {
		return min(settle, together)
	}
	return 0
}

func (c *Controller) freshenAndRoll(ctx context.Context, a assessment, settled time.Time) (err error) {
	if others := a.others(); len(others) > 0 {
		if recently := time.Now().Add(-together); recently.After(settled) {
			settled = recently
		}
		c.freshen(ctx, others, settled)
		if a, err = c.assess(ctx, a.id, a.entry); err != nil {
			return err
		}
		if !a.rolls() {
			return kube.Retry{Reason: "its Secrets changed again"}
		}
	}
	state, err := a.entry.Summary.encode(current(a.key.ID(), a.views))
	if err != nil {
		return err
	}
	now := time.Now()
	written, err := c.index.patch(ctx, a.id, kube.MetadataPatch{
		ResourceVersion: a.entry.ResourceVersion,
		Own:             map[string]string{annotation.State: state},
		Template:        map[string]string{annotation.Revision: nextStamp(a.key, a.views, a.entry.Summary.stamp())},
	})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	c.pacer.done(a.id)
	if written.inert == "" {
		c.pacer.started(a.id, now, written.generation)
		c.releaseIfOver(a.id, c.index.get(a.id)) // it may have finished before its place was noted
	}
	c.announce(ctx, a, written.inert)
	return nil
}

func (c *Controller) freshen(ctx context.Context, secrets []types.NamespacedName, notBefore time.Time) {
	ctx, cancel := context.WithTimeout(ctx, freshenWithin)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(freshenAtOnce)
	for _, name := range secrets {
		group.Go(func() error {
			// A conflict is another writer's refresh, or a reason to look again.
			err := c.Freshen(ctx, name, notBefore)
			if apierrors.IsConflict(err) {
				err = c.Freshen(ctx, name, notBefore)
			}
			if err != nil {
				logf.FromContext(ctx).V(1).Info("Rolling without a fresh read", "secret", name.String(), "reason", err.Error())
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
}

func (c *Controller) announce(ctx context.Context, a assessment, inert string) {
	titles := make([]string, len(a.changed))
	for i, v := range a.changed {
		titles[i] = v.title()
	}
	cause := summarizeList(titles) + " changed"
	metrics.Rollouts.WithLabelValues(string(a.id.kind)).Inc()
	logf.FromContext(ctx).Info("Stamped a new revision", "workload", a.id.String(), "cause", cause)
	if inert != "" {
		c.events.Eventf(a.reference(), nil, corev1.EventTypeWarning, "PodsNotRestarted", "Roll", "%s, but its Pods have not restarted: %s", cause, inert)
	} else {
		c.events.Eventf(a.reference(), nil, corev1.EventTypeNormal, "RolloutStarted", "Roll", "%s, so its Pods are being replaced", cause)
	}
}

const (
	reasonBlocked = "RolloutBlocked"
	reasonLimit   = "LimitExceeded"
)

func (c *Controller) warnOfLack(a assessment) {
	var message string
	if len(a.lacking) > 0 && (a.gone || len(a.changed) > 0) {
		message = fmt.Sprintf("Not rolling, as new Pods could not start without %s; restore it, or mark it optional", summarizeList(a.lacking))
	}
	c.warn(a, reasonBlocked, message)
}

// warn raises one event for as long as the message stays the same. An empty one ends the warning.
func (c *Controller) warn(a assessment, reason, message string) {
	about := warning{a.id, reason}
	c.mu.Lock()
	before := c.warned[about]
	if c.warned[about] = message; message == "" {
		delete(c.warned, about)
	}
	c.mu.Unlock()
	if message != "" && message != before {
		c.events.Eventf(a.reference(), nil, corev1.EventTypeWarning, reason, "Roll", "%s", message)
	}
}

// summarizeList keeps an event within its size limit.
func summarizeList(items []string) string {
	text := items[0]
	for _, item := range items[1:] {
		if len(text)+len(item) > 700 {
			return text + " and more"
		}
		text += ", " + item
	}
	return text
}

func (a assessment) reference() *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: a.id.kind.apiVersion(), Kind: string(a.id.kind), Namespace: a.id.Namespace, Name: a.id.Name,
		UID: a.entry.Summary.uid, ResourceVersion: a.entry.ResourceVersion,
	}
}
