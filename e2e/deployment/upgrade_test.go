package deployment_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyfill/keyfill/hack/cluster"
	"github.com/keyfill/keyfill/hack/cluster/certmanager"
)

// everyForm is what the last release fills and stamps. The Secret and the Deployment "clock" are in another namespace.
const everyForm = `{apiVersion: v1, kind: List, items: [
{apiVersion: v1, kind: Secret, metadata: {name: from, annotations: {keyfill.io/from: "shared:source"}}},
{apiVersion: v1, kind: Secret, metadata: {name: key, annotations: {data.keyfill.io/a: "shared:source#password | base64encode", data.keyfill.io/b: "shared:source#none | optional"}}},
{apiVersion: v1, kind: Secret, metadata: {name: block, annotations: {keyfill.io/data: ".url: db://app:<shared:source#password>@db"}}},
{apiVersion: v1, kind: Secret, metadata: {name: inline, annotations: {keyfill.io/inline: "true"}},
  stringData: {url: "db://app:<shared:source#password>@db", left-out: "<shared:source#none | optional>", literal: text}},
{apiVersion: v1, kind: Secret, metadata: {name: plugin, annotations: {avp.kubernetes.io/path: source}}, stringData: {password: <password>}},
{apiVersion: v1, kind: Secret, metadata: {name: frozen, annotations: {keyfill.io/from: "shared:source"}}, immutable: true},
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: b}},
{apiVersion: apps/v1, kind: Deployment, metadata: {name: all-keys, annotations: {keyfill.io/rollout: all}}, spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}},
  spec: {containers: [{name: main, image: example.com/app, envFrom: [{secretRef: {name: from}}, {secretRef: {name: inline}}, {configMapRef: {name: settings}}]}]}}}},
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: one-key}, spec: {serviceName: s, selector: {matchLabels: {app: s}}, template: {metadata: {labels: {app: s}},
  spec: {containers: [{name: main, image: example.com/app, env: [{name: A, valueFrom: {secretKeyRef: {name: key, key: a}}}]}]}}}},
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: mounts}, spec: {selector: {matchLabels: {app: d}}, template: {metadata: {labels: {app: d}},
  spec: {volumes: [{name: v, secret: {secretName: inline}}], containers: [{name: main, image: example.com/app, volumeMounts: [{name: v, mountPath: /url, subPath: url}]}]}}}},
{apiVersion: apps/v1, kind: Deployment, metadata: {name: companion}, spec: {selector: {matchLabels: {app: c}}, template: {
  metadata: {labels: {app: c}, annotations: {env.keyfill.io/PASSWORD: "shared:source#password", file.keyfill.io/token: "shared:source#password"}},
  spec: {containers: [{name: main, image: example.com/app}]}}}}]}`

const clockApp = `{apiVersion: v1, kind: List, items: [
{apiVersion: v1, kind: Secret, metadata: {name: clock, annotations: {keyfill.io/from: "shared:clock"}}},
{apiVersion: apps/v1, kind: Deployment, metadata: {name: clock}, spec: {replicas: 0, selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}},
  spec: {containers: [{name: main, image: example.com/app, envFrom: [{secretRef: {name: clock}}]}]}}}}]}`

// A fleet is an installation with two replicas, and a stand-in for the Deployment's controller.
type fleet struct {
	installation
	release    *cluster.Keyfill // never started: the balancer has its address
	values     []string
	running    []*cluster.Keyfill
	spare      []*cluster.Keyfill
	balancer   *cluster.Balancer
	clockTicks int
}

func newFleet(t *testing.T, certsMode string) *fleet {
	t.Helper()
	old := lastRelease(t)
	f := &fleet{installation: newInstallation(t, cluster.KubernetesOptions{ControllerManager: true}), values: []string{"--set", "certs.mode=" + certsMode}}
	if certsMode == "cert-manager" {
		certmanager.InstallCRDs(t, f.kube)
		certmanager.Run(t, f.kube)
	}
	var err error
	f.release, err = f.kube.InstallKeyfill(t.Context(), cluster.KeyfillOptions{Chart: old.Chart, Config: sharedStore, HelmArgs: f.values})
	must(t, err)
	for range 3 {
		replica, err := f.release.Replica()
		must(t, err)
		replica.Drain = 2 * time.Second
		f.spare = append(f.spare, replica)
		t.Cleanup(replica.Kill)
	}
	f.balancer, err = cluster.StartBalancer(f.release.WebhookAddr, f.spare...)
	must(t, err)
	t.Cleanup(f.balancer.Stop)
	f.startReplica(old)
	f.startReplica(old)
	f.awaitFills()
	return f
}

func (f *fleet) startReplica(version cluster.Version) {
	f.t.Helper()
	replica := f.spare[0]
	f.spare, f.running = f.spare[1:], append(f.running, replica)
	replica.Binary = version.Binary
	must(f.t, replica.StartReady(f.t.Context()))
	eventually(f.t, "the Service to have the new replica", func() error {
		if ready := f.balancer.Ready(); len(ready) != len(f.running) {
			return fmt.Errorf("it has %q", ready)
		}
		return nil
	})
}

// replaceReplicas goes as the chart's strategy does: a new one is ready before an old one stops.
func (f *fleet) replaceReplicas(version cluster.Version) {
	f.t.Helper()
	for range 2 {
		f.startReplica(version)
		oldest := f.running[0]
		must(f.t, oldest.Stop())
		f.running, f.spare = f.running[1:], append(f.spare, oldest)
	}
}

func (f *fleet) upgrade(version cluster.Version, helmArgs ...string) {
	f.t.Helper()
	must(f.t, f.release.Upgrade(f.t.Context(), version.Chart, append(helmArgs, f.values...)...))
}

// refusingNothing runs during beside a stream of requests that need keyfill.
func (f *fleet) refusingNothing(during func()) {
	f.t.Helper()
	ctx, stop := context.WithCancel(f.t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for range 3 {
		writers.Go(func() {
			wait.JitterUntil(func() {
				if err := f.fills(f.t.Context(), "app"); err != nil {
					f.t.Errorf("a request failed at %s: %v", time.Now().Format(time.StampMilli), err)
					stop()
				}
			}, 50*time.Millisecond, 1, true, ctx.Done())
		})
	}
	during()
}

// awaitLeader waits for two rotations to be rolled out, by when the leader has looked at everything else.
func (f *fleet) awaitLeader() {
	f.t.Helper()
	stamp := func() string {
		clock, err := f.kube.Client.AppsV1().Deployments("clock").Get(f.t.Context(), "clock", metav1.GetOptions{})
		must(f.t, err)
		return clock.Spec.Template.Annotations["keyfill.io/revision"]
	}
	for range 2 {
		before := stamp()
		f.clockTicks++
		f.store("clock", fmt.Sprint(f.clockTicks))
		eventually(f.t, "a rotation", func() error {
			if stamp() == before {
				return errors.New("the clock's Deployment is not rolled")
			}
			return nil
		})
	}
}

// written changes with any write to a Secret, and with a workload's annotations, template or Pods.
func (f *fleet) written() string {
	f.t.Helper()
	get := func(kinds, fields string) string {
		return f.kubectl("", "get", kinds, "--namespace", "app", "--output", `jsonpath={range .items[*]}{.kind}/{.metadata.name} `+fields+`{"\n"}{end}`)
	}
	return get("secrets", "{.metadata.resourceVersion}") + get("deployments,statefulsets,daemonsets,pods", "{.metadata.generation} {.metadata.annotations}")
}

func TestUpgradesFromTheLastReleaseAndBack(t *testing.T) {
	t.Parallel()
	for _, certsMode := range []string{"self", "cert-manager"} {
		t.Run(certsMode, func(t *testing.T) {
			t.Parallel()
			old, current := lastRelease(t), built(t)
			f := newFleet(t, certsMode)
			must(t, f.kube.CreateNamespace(t.Context(), "clock", cluster.OptedIn()))
			f.store("clock", "0")
			f.kubectl(clockApp, "apply", "--namespace", "clock", "--filename", "-")
			f.kubectl(everyForm, "apply", "--namespace", "app", "--filename", "-")
			f.kubectl("", "rollout", "status", "deployments,statefulsets,daemonsets", "--namespace", "app", "--timeout", "2m")
			f.awaitLeader()
			before := f.written()
			equal(t, "Secrets, with the companion", strings.Count(before, "Secret/keyfill-"), 1)
			expectUntouched := func(after string) {
				t.Helper()
				f.awaitLeader()
				equal(t, "the objects after "+after, f.written(), before)
			}

			f.refusingNothing(func() {
				f.upgrade(current, "--set", "webhook.callers=any")
				f.replaceReplicas(current)
				f.kubectl("", "wait", "--for", "condition=Available", "apiservice/v1.admission.keyfill.io", "--timeout", "2m")
				must(t, f.askDirectly("/secrets"))
				template := podTemplate(t, f.kube)
				f.upgrade(current)
				equal(t, "keyfill's Pods in the second step", podTemplate(t, f.kube), template)
				expectUntouched("an upgrade in two steps")
				for range f.running {
					f.awaitRefusal("a stranger", "/secrets")
				}
				f.expectOnlyTheAPIServerIsAnswered()

				f.upgrade(current, "--set", "webhook.callers=any")
				f.upgrade(old)
				f.replaceReplicas(old)
				expectUntouched("its reverse")
			})
			f.expectNoAPIService()

			f.upgrade(current)
			f.replaceReplicas(current)
			f.awaitFills()
			expectUntouched("a plain upgrade")
			f.awaitRefusal("a stranger", "/secrets")

			f.helm("rollback", name)
			f.replaceReplicas(old)
			f.awaitFills()
			expectUntouched("a plain rollback")
			f.expectNoAPIService()
		})
	}
}
