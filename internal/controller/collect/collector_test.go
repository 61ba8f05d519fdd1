package collect

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keyfill/keyfill/hack/cluster"
	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/companion"
	"github.com/keyfill/keyfill/internal/config"
	"github.com/keyfill/keyfill/internal/fill"
	"github.com/keyfill/keyfill/internal/hashkey"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/podref"
	"github.com/keyfill/keyfill/resolver"
	"github.com/keyfill/keyfill/resolver/store"
)

var sampleRefs = podref.Read(map[string]string{"env.keyfill.io/PW": "s:db", "file.keyfill.io/a.conf": "pw=<s:db>", "other": "x"})

type oneValue struct{}

func (oneValue) Canonical(path string) (string, error) { return path, nil }
func (oneValue) Read(context.Context, string, string) (store.Secret, error) {
	return store.FromPayload([]byte("value")), nil
}

// The collector's steps and an admission's, in both of the orders that could lose a companion.
func TestAdmissionRacingTheCollectorKeepsItsCompanion(t *testing.T) {
	cluster.SkipIfShort(t)
	ctx := t.Context()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	api, err := cluster.StartKubernetes(ctx, t.TempDir(), cluster.KubernetesOptions{})
	must(err)
	defer api.Stop()
	must(api.CreateNamespace(ctx, "ns", nil))
	key, err := hashkey.New(bytes.Repeat([]byte{1}, hashkey.Size))
	must(err)
	companions := companion.New(api.Client, &fill.Filler{
		Key: func() hashkey.Key { return key }, Config: func() *config.Config { return &config.Config{} },
		Resolver: resolver.New(resolver.Config{Stores: []resolver.StoreConfig{{
			Name: "s", Rules: []resolver.Rule{{Namespaces: []string{"*"}, Paths: []string{"**"}}},
			Open: func(string) (store.Store, error) { return oneValue{}, nil },
		}}}),
	})
	collector := &Collector{companions: companions, cluster: &kube.Cluster{Client: api.Client}}
	name := types.NamespacedName{Namespace: "ns", Name: sampleRefs.Companion()}
	get := func() *corev1.Secret {
		t.Helper()
		companion, err := api.Client.CoreV1().Secrets("ns").Get(ctx, name.Name, metav1.GetOptions{})
		must(err)
		return companion
	}
	list := func() stored {
		existing, err := collector.existing(ctx, "ns")
		must(err)
		return existing[0]
	}
	unusedFor := func(age time.Duration) stored {
		must(companions.MarkUnused(ctx, name, "", strconv.FormatInt(time.Now().Add(-age).Unix(), 10)))
		return list()
	}
	collect := func(unused stored) (err error) {
		steps, _ := decide(situation{now: time.Now(), existing: []stored{unused}})
		for _, next := range steps {
			err = errors.Join(err, collector.apply(ctx, "ns", next))
		}
		return err
	}

	must(companions.Ensure(ctx, "ns", sampleRefs, false))
	must(collect(list()))
	if get().Labels[annotation.UnusedSinceLabel] == "" {
		t.Fatal("an unused companion was not labelled")
	}
	must(collect(unusedFor(55 * time.Minute)))

	judged := unusedFor(2 * time.Hour)
	must(companions.Ensure(ctx, "ns", sampleRefs, false))
	if err := collect(judged); !apierrors.IsConflict(err) {
		t.Fatalf("deleting after an admission: got %v, want a conflict", err)
	}

	judged = unusedFor(2 * time.Hour)
	must(collect(judged))
	must(companions.Ensure(ctx, "ns", sampleRefs, false))
	if again := get(); again.UID == judged.uid || string(again.Data["file.a.conf"]) != "pw=value" {
		t.Errorf("after a deletion: got %+v", again.ObjectMeta)
	}
}
