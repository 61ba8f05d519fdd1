package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// crowdedLevel is the built-in level of ServiceAccounts in miniature: keyfill and whoever applies
// share it, and it has three seats.
const crowdedLevel = `{apiVersion: v1, kind: List, items: [
{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {name: crowded}, spec: {type: Limited,
  limited: {nominalConcurrencyShares: 1, borrowingLimitPercent: 0, limitResponse: {type: Queue, queuing: {queues: 1, handSize: 1, queueLengthLimit: 500}}}}},
{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {name: crowded}, spec: {matchingPrecedence: 8999,
  priorityLevelConfiguration: {name: crowded}, rules: [{
    subjects: [{kind: User, user: {name: limited}}, {kind: ServiceAccount, serviceAccount: {namespace: keyfill, name: keyfill}}],
    resourceRules: [{verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}]}]}}]}`

// shrinkLevel leaves a priority level three seats, until the test ends.
func (f *fixture) shrinkLevel(name string) {
	f.t.Helper()
	levels := f.client.FlowcontrolV1().PriorityLevelConfigurations()
	resize := func(limits string) {
		_, err := levels.Patch(context.Background(), name, types.MergePatchType, []byte(`{"spec": {"limited": `+limits+`}}`), metav1.PatchOptions{})
		f.must(err)
	}
	level, err := levels.Get(f.t.Context(), name, metav1.GetOptions{})
	f.must(err)
	resize(`{"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0}`)
	f.t.Cleanup(func() {
		resize(fmt.Sprintf(`{"nominalConcurrencyShares": %d, "borrowingLimitPercent": null}`, *level.Spec.Limited.NominalConcurrencyShares))
	})
}

// A request keeps its seat while it is admitted, so keyfill's own requests must not queue behind it.
// keyfill's levels are cut down too: a companion's create holds a seat while it is admitted in its turn.
func TestFaultAppliesTakeEverySeatOfTheirPriorityLevel(t *testing.T) {
	const burst = 12
	f := serial(t)
	f.createDB(value("one"))
	user := f.userWhoMayOnly("create", "secrets")
	f.grant("get", "secrets")
	f.grant("create", "pods")
	f.grant("create", "deployments")
	for _, level := range []string{"keyfill", "keyfill-writes"} {
		f.shrinkLevel(level)
	}
	f.apply(crowdedLevel)
	t.Cleanup(func() {
		_, err := stack.Kubernetes.Kubectl(context.Background(), crowdedLevel, "delete", "-f", "-")
		f.must(err)
	})
	f.eventually(func() error {
		level, err := stack.Kubernetes.PriorityLevel(t.Context(), "limited", http.MethodGet, "/api/v1/namespaces")
		if err == nil && level != "crowded" {
			return fmt.Errorf("the user's level is %q", level)
		}
		return err
	})

	for kind, create := range map[string]func(name string) error{
		"secret": func(name string) error {
			created, err := user.tryCreate(f.secret(name, annotations{"data.keyfill.io/password": dbPassword}))
			if err != nil {
				return err
			}
			return hasData(created, fields{"password": value("one")})
		},
		"pod": func(name string) error {
			_, err := user.tryPod(annotations{"file.keyfill.io/" + name: dbPassword}, podUsing())
			return err
		},
		"deployment": func(name string) error {
			created, err := user.tryDeploy(name, podUsing("db"))
			if err == nil && created.Spec.Template.Annotations[revisionAnnotation] == "" {
				return fmt.Errorf("%s was admitted without a stamp", name)
			}
			return err
		},
	} {
		var group errgroup.Group
		for i := range burst {
			group.Go(func() error { return create(kind + "-" + strconv.Itoa(i)) })
		}
		if err := group.Wait(); err != nil {
			t.Errorf("a burst of %ss: %v", kind, err)
		}
	}
}
