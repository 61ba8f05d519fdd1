// Package companion gives a Pod its values through a Secret, which is filled and refreshed like any other.
package companion

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/singleflight"
	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/keyfill/keyfill/internal/admit"
	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/fair"
	"github.com/keyfill/keyfill/internal/fill"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/podref"
	"github.com/keyfill/keyfill/resolver/ref"
)

// Companions makes the Secrets that hold Pods' values.
type Companions struct {
	client kubernetes.Interface
	filler *fill.Filler
	// making lets replicas that are created at once share the work.
	making singleflight.Group
	// creating keeps one namespace from taking every seat of the priority level for keyfill's writes.
	creating *fair.Semaphore
}

// New returns Companions that fill with filler.
func New(client kubernetes.Interface, filler *fill.Filler) *Companions {
	return &Companions{client: client, filler: filler, creating: fair.New(fair.Limits{Total: 64, Each: 4})}
}

// unfilled is the companion for refs, as a user would write it.
func unfilled(namespace string, refs podref.Refs) *corev1.Secret {
	var data strings.Builder
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(refs) // strings always marshal, and JSON is YAML
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: refs.Companion(),
		Labels:      map[string]string{annotation.CompanionLabel: "true"},
		Annotations: map[string]string{annotation.Data: strings.TrimSpace(data.String())},
	}}
}

// Is reports whether keyfill made this Secret for the references that its name stands for.
func Is(namespace, name string, annotations map[string]string) bool {
	if !strings.HasPrefix(name, podref.CompanionPrefix) {
		return false
	}
	var refs podref.Refs
	summary := fill.Summarize(namespace, annotations)
	return summary != nil && summary.Companion && json.Unmarshal([]byte(annotations[annotation.Data]), &refs) == nil && refs.Companion() == name
}

// Check finds what would refuse a template's Pods. try is given their companion, in no namespace.
func Check(syntax ref.Syntax, template *corev1.PodTemplateSpec, try func(*corev1.Secret) error) error {
	refs := podref.Read(template.Annotations)
	if refs == nil {
		return nil
	}
	if err := checkLimits(template.Annotations, refs); err != nil {
		return err
	}
	_, err := inject(syntax, template.Annotations, &template.Spec)
	return errors.Join(err, checkReferences(refs, try))
}

// Check finds what would refuse a template's Pods, short of reading a store.
func (c *Companions) Check(ctx context.Context, namespace string, template *corev1.PodTemplateSpec) error {
	return Check(c.filler.Resolver.Syntax(), template, c.checkIn(ctx, namespace))
}

func (c *Companions) checkIn(ctx context.Context, namespace string) func(*corev1.Secret) error {
	return func(companion *corev1.Secret) error {
		companion.Namespace = namespace
		return c.filler.Check(ctx, kube.LiveTenant(ctx, c.client, namespace), companion)
	}
}

func checkReferences(refs podref.Refs, try func(*corev1.Secret) error) error {
	return byAnnotation(try(unfilled("", refs)))
}

// byAnnotation names what the user wrote, in place of the companion's keys.
func byAnnotation(err error) error {
	problems := admit.Flatten(err)
	for i, problem := range problems {
		if failed, ok := errors.AsType[*fill.KeyError](problem); ok {
			problems[i] = &annotation.Problem{Name: podref.Annotation(failed.Key), Err: failed.Err}
		}
	}
	return errors.Join(problems...)
}

// Inject returns the patch that points a Pod at its companion, once that exists. It is empty for a Pod with no references.
func (c *Companions) Inject(ctx context.Context, pod *corev1.Pod, dryRun bool) ([]jsonpatch.Operation, error) {
	refs := podref.Read(pod.Annotations)
	if refs == nil {
		return nil, nil
	}
	if err := checkLimits(pod.Annotations, refs); err != nil {
		return nil, err
	}
	patch, err := inject(c.filler.Resolver.Syntax(), pod.Annotations, &pod.Spec)
	if err != nil {
		return nil, errors.Join(err, checkReferences(refs, c.checkIn(ctx, pod.Namespace)))
	}
	return patch, c.Ensure(ctx, pod.Namespace, refs, dryRun)
}

// Ensure returns once the companion exists and cannot be collected for an hour. It reads the
// stores only if it has to make one. A dry run writes nothing.
func (c *Companions) Ensure(ctx context.Context, namespace string, refs podref.Refs, dryRun bool) error {
	_, err, _ := c.making.Do(fmt.Sprint(namespace, "/", refs.Companion(), "/", dryRun), func() (any, error) {
		// Others wait on this, so one request's end must not be theirs.
		shared := context.WithoutCancel(ctx)
		if deadline, ok := ctx.Deadline(); ok {
			var cancel context.CancelFunc
			shared, cancel = context.WithDeadline(shared, deadline)
			defer cancel()
		}
		raced := func(err error) bool { return apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) }
		return nil, retry.OnError(retry.DefaultRetry, raced, func() error { return c.claim(shared, namespace, refs, dryRun) })
	})
	return err
}

func (c *Companions) claim(ctx context.Context, namespace string, refs podref.Refs, dryRun bool) error {
	secrets, name := c.client.CoreV1().Secrets(namespace), refs.Companion()
	existing, err := secrets.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		filled, err := c.filled(ctx, namespace, refs)
		if err != nil || dryRun {
			return err
		}
		release, ok := c.creating.Acquire(ctx, namespace, 1)
		if !ok {
			return fmt.Errorf("namespace %q has too many companion Secrets being created; try again", namespace)
		}
		defer release()
		if _, err := secrets.Create(ctx, filled, metav1.CreateOptions{FieldManager: annotation.FieldManager}); err != nil {
			return fmt.Errorf("creating the Pod's companion Secret %s: %w", name, err)
		}
		return nil
	case err != nil:
		return fmt.Errorf("reading the Pod's companion Secret %s: %w; try again", name, err)
	case !Is(namespace, name, existing.Annotations):
		return fmt.Errorf("the Pod's values belong in a Secret named %s, but one exists that keyfill did not make for them; delete or rename it", name)
	case dryRun || existing.Labels[annotation.UnusedSinceLabel] == "":
		return nil
	}
	// The collector deletes only the version that it judged, so either this or the deletion fails.
	return c.MarkUnused(ctx, types.NamespacedName{Namespace: namespace, Name: name}, "", "")
}

func (c *Companions) filled(ctx context.Context, namespace string, refs podref.Refs) (*corev1.Secret, error) {
	filled, err := c.filler.FillCompanion(ctx, kube.LiveTenant(ctx, c.client, namespace), unfilled(namespace, refs))
	if err != nil {
		return nil, byAnnotation(err)
	}
	for key, value := range filled.Data {
		if strings.HasPrefix(key, podref.EnvKey) && bytes.IndexByte(value, 0) >= 0 {
			return nil, annotation.Problemf(podref.Annotation(key), `the value has a NUL byte, which no variable can hold; add "| base64encode", or make it a file`)
		}
	}
	return filled, nil
}

// MarkUnused sets the label, or removes it if since is empty. Labels do not go through admission.
func (c *Companions) MarkUnused(ctx context.Context, name types.NamespacedName, resourceVersion, since string) error {
	patch := kube.MetadataPatch{ResourceVersion: resourceVersion, Labels: map[string]string{annotation.UnusedSinceLabel: since}}
	_, err := c.client.CoreV1().Secrets(name.Namespace).Patch(ctx, name.Name, types.MergePatchType, patch.JSON(), kube.PatchOptions)
	return err
}
