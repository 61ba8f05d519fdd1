package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// createIdle makes Deployments with no Pods. It does not apply them, which would store their annotations twice.
func (f *fixture) createIdle(count int, own annotations, pod corev1.PodSpec) {
	f.t.Helper()
	var manifest strings.Builder
	for i := range count {
		manifest.WriteString(workload{name: fmt.Sprint("idle-", i), own: own, pod: pod, spec: "replicas: 0,"}.String())
	}
	f.kubectl(manifest.String(), "create", "-f", "-")
}

func TestLongWatchesStallNobodyAndAreFollowedToTheLimit(t *testing.T) {
	f, tenant := capped(t), newFixture(t, nil)
	f.putVault("db", fields{"password": value("one")})
	f.create(f.secret("db", annotations{"keyfill.io/from": "vault:secret/$NS/db"}))
	f.run(workload{name: "app", pod: podUsing("db")})

	var watch strings.Builder
	watch.WriteString("first")
	for i := 0; watch.Len() < 200<<10; i++ {
		fmt.Fprintf(&watch, ",s%d", i)
	}
	long := annotations{"keyfill.io/watch": watch.String()}
	tenant.applyPlain("Secret", "first", "", "one")
	tenant.createIdle(40, long, podUsing())

	f.stopKeyfill()
	f.startKeyfill()
	f.putVault("db", fields{"password": value("two")})
	f.awaitReplicaSets("app", 2)
	if peak := stack.Keyfill.PeakMemory(); peak > 256<<20 {
		t.Errorf("keyfill took %d MiB", peak>>20)
	}

	// The baselines of the others would only make the test slow.
	tenant.kubectl("", "label", "deployment", "idle-0", "kept=true")
	tenant.kubectl("", "delete", "deployments", "--selector=!kept", "--wait=false")
	tenant.optIn()
	tenant.awaitRecord("idle-0", "secret/first")
	tenant.awaitEvent("idle-0", "Warning", "LimitExceeded", "keyfill.io/watch", "first 100 items")
	tenant.applyPlain("Secret", "first", "", "two")
	tenant.awaitReplicaSets("idle-0", 2)

	f.createIdle(1, long, podUsing())
	f.expectWarning("keyfill.io/watch", "first 100 items")
}

func TestWatchedSecretOfThousandsOfKeysIsFollowed(t *testing.T) {
	f := capped(t)
	many := fields{}
	for i := range 4500 {
		many[fmt.Sprintf("a-setting-with-a-name-%04d", i)] = "one"
	}
	f.putVault("many", many)
	f.create(f.secret("many", annotations{"keyfill.io/from": "vault:secret/$NS/many"}))
	app := workload{name: "app", own: annotations{"keyfill.io/watch": "many"}, pod: podUsing()}
	f.run(app)
	f.expectNoWarnings()
	uid := f.getDeployment("app").UID

	f.mustPatch("many", writing("unfilled", "one"))
	f.apply(app.String(), "--force")
	f.expectReplicaSets("many", counts{"app": 1})

	many["a-setting-with-a-name-4000"] = "two"
	f.putVault("many", many)
	f.expectReplicaSets("many", counts{"app": 2})
	if f.getDeployment("app").UID != uid {
		t.Error("the Deployment was replaced")
	}
}

func TestObjectsWithFullAnnotationsStayValid(t *testing.T) {
	f := capped(t)
	f.putVault("db", fields{"password": value("one")})
	f.create(f.secret("db", annotations{"keyfill.io/from": "vault:secret/$NS/db"}))
	leaving := func(free int) annotations { return annotations{"a": strings.Repeat("x", 256<<10-1-free)} }

	for _, w := range []workload{
		{name: "own", own: leaving(0), pod: podUsing("db"), spec: "replicas: 0,", kind: "StatefulSet"},
		{name: "template", template: leaving(0), pod: podUsing("db"), spec: "replicas: 0,"},
	} {
		f.kubectl(w.String(), "create", "-f", "-")
		f.expectWarning("not followed", "256 KiB")
		f.awaitEvent(w.name, "Warning", "LimitExceeded", "not followed", "256 KiB")
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pod", Annotations: leaving(0)}, Spec: podUsing("db")}
	_, err := f.client.CoreV1().Pods(f.ns).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	f.must(err)
	f.expectWarning("not stamped")
}

func TestWorkloadsTooLargeToCacheStillRoll(t *testing.T) {
	f := capped(t)
	f.putVault("db", fields{"password": value("one")})
	f.create(f.secret("db", annotations{"keyfill.io/from": "vault:secret/$NS/db"}))
	const count = 24 // more than a namespace's share of the cache
	f.createIdle(count, annotations{"secrets.exclude.reloader.stakater.com/reload": strings.Repeat("x", 200<<10)}, podUsing("db"))
	last := fmt.Sprint("idle-", count-1)
	before := f.getDeployment(last).Spec.Template.Annotations[revisionAnnotation]

	f.putVault("db", fields{"password": value("two")})
	f.eventually(func() error {
		if now := f.getDeployment(last).Spec.Template.Annotations[revisionAnnotation]; now == before || now == "" {
			return fmt.Errorf("%s has the stamp %q, want a new one", last, now)
		}
		return nil
	})
}

func TestSecretsTooLargeToCacheAreStillRefreshed(t *testing.T) {
	f := capped(t)
	f.putVault("db", fields{"password": value("one")})
	large := annotations{"keyfill.io/from": "vault:secret/$NS/db", "reloader.stakater.com/note": strings.Repeat("x", 200<<10)}
	const count = 24 // more than a namespace's share of the cache
	for i := range count {
		f.create(f.secret(fmt.Sprint("db-", i), large))
	}
	f.putVault("db", fields{"password": value("two")})
	for i := range count {
		f.awaitData(fmt.Sprint("db-", i), fields{"password": value("two")})
	}
}
