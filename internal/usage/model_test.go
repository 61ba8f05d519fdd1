package usage

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/keyfill/keyfill/internal/admit"
	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/hashkey"
	"github.com/keyfill/keyfill/internal/proptest"
)

func TestMain(m *testing.M) {
	proptest.Seed(400)
	proptest.Set("rapid.steps", 50)
	os.Exit(m.Run())
}

type texts = map[string]string

func testKey(fill byte) hashkey.Key {
	key, err := hashkey.New(bytes.Repeat([]byte{fill}, hashkey.Size))
	if err != nil {
		panic(err)
	}
	return key
}

// filledSecret has the annotations of a Secret whose keys x and y keyfill fills.
func filledSecret(data texts) *contents {
	c := &contents{data: map[string][]byte{}, annotations: texts{
		annotation.From: "vault:x", annotation.State: `{"v":1,"namespace":"ns","keys":["x","y"]}`,
	}}
	for key, text := range data {
		c.data[key] = []byte(text)
	}
	return c
}

func viewsOf(key hashkey.Key, d *appsv1.Deployment, secrets map[string]texts) []view {
	w := summarizeDeployment(d)
	var views []view
	for _, u := range w.uses {
		var found *contents
		if data, ok := secrets[u.name]; ok {
			found = filledSecret(data)
		}
		v, err := w.policy(false).view(key, "ns", u, found, new(atomic.Int64))
		if err != nil {
			panic(err)
		}
		views = append(views, *v)
	}
	return views
}

// An app is a Deployment and the truth about its Pods, which keyfill cannot see.
type app struct {
	// uses are "SECRET/KEY".
	uses    []string
	written func(image int) *appsv1.Deployment
	image   int
	live    *appsv1.Deployment
	// running is what the Pods started with. owed says that a used key has changed since keyfill last rolled them.
	running texts
	owed    bool
}

func deployment(own texts, env []corev1.EnvVar, envFrom ...corev1.EnvFromSource) func(int) *appsv1.Deployment {
	return func(image int) *appsv1.Deployment {
		d := &appsv1.Deployment{}
		d.Annotations = own
		d.Spec.Template.Spec.Containers = []corev1.Container{{Image: fmt.Sprint(image), Env: env, EnvFrom: envFrom}}
		return d
	}
}

func keyOf(secret, key string, optional bool) corev1.EnvVar {
	return corev1.EnvVar{ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
		LocalObjectReference: corev1.LocalObjectReference{Name: secret}, Key: key, Optional: &optional,
	}}}
}

func allOf(secret string) corev1.EnvFromSource {
	return corev1.EnvFromSource{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: secret}}}
}

// A model is a namespace with two Secrets, under the real decisions of admission and of the leader.
type model struct {
	key     hashkey.Key
	up      bool
	secrets map[string]texts
	deleted map[string]texts
	apps    []*app
}

func (m *model) valuesFor(a *app) texts {
	values := texts{}
	for _, used := range a.uses {
		values[used] = m.secrets[used[:1]][used[2:]]
	}
	return values
}

func asManifest(t *rapid.T, d *appsv1.Deployment) *manifest {
	if d == nil {
		return nil
	}
	text, _ := json.Marshal(d)
	decoded, err := decodeManifest(text)
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

func withMarks(d *appsv1.Deployment, m marks) *appsv1.Deployment {
	d = d.DeepCopy()
	d.Annotations = admit.With(d.Annotations, annotation.State, m.state)
	d.Spec.Template.Annotations = admit.With(d.Spec.Template.Annotations, annotation.Revision, m.stamp)
	return d
}

// store replaces the Pods if the template changed, and reports that.
func (m *model) store(t *rapid.T, a *app, next *appsv1.Deployment) bool {
	before, after := asManifest(t, a.live), asManifest(t, next)
	rolled := before == nil || !before.sameTemplate(after) || before.marks().stamp != after.marks().stamp
	if a.live = next; rolled {
		a.running = m.valuesFor(a)
	}
	return rolled
}

func (m *model) write(t *rapid.T, a *app, next *appsv1.Deployment) bool {
	if m.up {
		decided, _ := admitMarks(m.key, asManifest(t, a.live), asManifest(t, next), true, func() ([]view, error) {
			return viewsOf(m.key, next, m.secrets), nil
		})
		next = withMarks(next, decided)
	}
	return m.store(t, a, next)
}

func (m *model) reconcile(t *rapid.T, a *app) {
	views, now := viewsOf(m.key, a.live, m.secrets), asManifest(t, a.live).marks()
	d := decide(m.key.ID(), parseState(now.state), views)
	if !d.rolls() {
		m.store(t, a, withMarks(a.live, marks{now.stamp, d.held.String()}))
		return
	}
	if !a.owed {
		t.Fatalf("%v rolled, though none of its keys changed", a.uses)
	}
	a.owed = false
	if !m.store(t, a, withMarks(a.live, marks{nextStamp(m.key, views, now.stamp), current(m.key.ID(), views).String()})) {
		t.Fatalf("the new stamp of %v replaced no Pod", a.uses)
	}
}

func (m *model) settle(t *rapid.T) {
	m.up = true
	maps.Copy(m.secrets, m.deleted)
	clear(m.deleted)
	for _, a := range m.apps {
		m.reconcile(t, a)
		if want := m.valuesFor(a); !maps.Equal(a.running, want) {
			t.Fatalf("Pods run with %v, and the Secrets hold %v", a.running, want)
		}
	}
}

func (m *model) change(secret, key, text string) {
	data := m.secrets[secret]
	if data == nil {
		data = m.deleted[secret] // it will return with other values
	}
	for _, a := range m.apps {
		for _, used := range a.uses {
			a.owed = a.owed || used == secret+"/"+key && data[key] != text
		}
	}
	data[key] = text
}

func TestEveryWorkloadEndsCurrentWithNoExtraRollout(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{key: testKey(0), up: true, deleted: map[string]texts{}, secrets: map[string]texts{
			"a": {"x": "0", "y": "0", "z": "0"}, "b": {"x": "0", "y": "0", "z": "0"},
		}, apps: []*app{
			{uses: []string{"a/x"}, written: deployment(nil, []corev1.EnvVar{keyOf("a", "x", false)})},
			{uses: []string{"a/y", "b/x", "b/y", "b/z"}, written: deployment(nil, []corev1.EnvVar{keyOf("a", "y", true)}, allOf("b"))},
			{uses: []string{"a/x", "a/y", "b/z"}, written: deployment(texts{annotation.Watch: "a, b#z"}, nil)},
		}}
		for _, a := range m.apps {
			m.write(t, a, a.written(0))
		}
		anyApp, anySecret := rapid.SampledFrom(m.apps), rapid.SampledFrom([]string{"a", "b"})
		// rewrite stands for an apply, or for a replace, which drops the marks.
		rewrite := func(t *rapid.T, newImage, keepMarks bool) {
			a := anyApp.Draw(t, "app")
			if len(m.deleted) > 0 && (newImage || !m.up) {
				return // Pods that wait for a Secret are beyond this model
			}
			if !m.up && !keepMarks && asManifest(t, a.live).marks().stamp == "" && !maps.Equal(a.running, m.valuesFor(a)) {
				return // this would erase the only record that the Pods are stale, and replace none
			}
			if newImage {
				a.image++
			}
			next := a.written(a.image)
			if keepMarks {
				next = withMarks(next, asManifest(t, a.live).marks())
			}
			if rolled := m.write(t, a, next); m.up && rolled != newImage {
				t.Fatalf("rolled = %v for a write whose template changed = %v", rolled, newImage)
			} else if m.up && rolled {
				a.owed = false
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"rotate": func(t *rapid.T) {
				for _, a := range m.apps {
					if !m.up {
						return // only keyfill rotates
					} else if a.live.Annotations[annotation.State] == "" {
						if len(m.deleted) > 0 {
							return // nothing to take a baseline from
						}
						m.reconcile(t, a) // as the refresher has it do first
					}
				}
				m.change(anySecret.Draw(t, "secret"), rapid.SampledFrom([]string{"x", "y", "z"}).Draw(t, "key"),
					rapid.SampledFrom([]string{"0", "1", "2"}).Draw(t, "value"))
			},
			"apply":     func(t *rapid.T) { rewrite(t, false, true) },
			"replace":   func(t *rapid.T) { rewrite(t, false, false) },
			"new image": func(t *rapid.T) { rewrite(t, true, true) },
			"delete": func(t *rapid.T) {
				name := anySecret.Draw(t, "secret")
				for _, a := range m.apps {
					if a.live.Annotations[annotation.State] == "" {
						return // nothing to take a baseline from
					}
				}
				if data, ok := m.secrets[name]; ok {
					m.deleted[name] = data
					delete(m.secrets, name)
				}
			},
			"recreate": func(*rapid.T) { maps.Copy(m.secrets, m.deleted); clear(m.deleted) },
			"restart":  func(*rapid.T) { m.up = !m.up },
			"reconcile": func(t *rapid.T) {
				a := anyApp.Draw(t, "app")
				if !m.up || len(m.deleted) > 0 && a.owed && a != m.apps[0] {
					return // down, or a rollout would start Pods without an optional Secret
				}
				m.reconcile(t, a)
			},
			"lose the key": func(t *rapid.T) {
				m.settle(t)
				m.key = testKey(rapid.Byte().Draw(t, "key"))
				m.settle(t)
			},
		})
		m.settle(t)
	})
}
