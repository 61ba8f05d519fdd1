package fill

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyfill/keyfill/internal/admit"
	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/config"
	"github.com/keyfill/keyfill/internal/hashkey"
	"github.com/keyfill/keyfill/resolver"
	"github.com/keyfill/keyfill/resolver/ref"
	"github.com/keyfill/keyfill/resolver/store"
)

// serving is a world in which app/db is at one version.
func serving(version int64, password string) world {
	w := newWorld('k', texts{"app/db": `{"pw":"` + password + `"}`, "api": `{"token":"t"}`})
	w.versions = map[string]int64{"app/db": version}
	return w
}

func annotated(live *corev1.Secret, name, text string) *corev1.Secret {
	return manifest(admit.With(live.Annotations, name, text), dataOf(live))
}

// eachForm runs a test on a Secret whose key "pw" comes from app/db, with a default.
func eachForm(t *testing.T, test func(t *testing.T, written *corev1.Secret)) {
	for name, written := range map[string]*corev1.Secret{
		"annotated": manifest(texts{annotation.DataPrefix + "pw": "vault:app/db#pw | default none"}, nil),
		"inline":    manifest(inlineAll, texts{"pw": "<vault:app/db#pw | default none>"}),
		"from":      manifest(texts{annotation.From: `vault:app/db | default "{\"pw\":\"none\"}"`}, nil),
	} {
		t.Run(name, func(t *testing.T) { test(t, written) })
	}
}

func TestAnOlderVersionMovesNoValueBack(t *testing.T) {
	eachForm(t, func(t *testing.T, written *corev1.Secret) {
		lagging, current := serving(1, "one"), serving(2, "two")
		live := must(t)(current.refresh(must(t)(lagging.write(nil, written))))
		if _, err := lagging.refresh(live); !errors.Is(err, ErrOlderRead) || !strings.Contains(err.Error(), "keyfill refresh") {
			t.Errorf("a refresh gave %v", err)
		}

		edited := must(t)(lagging.write(live, annotated(live, annotation.DataPrefix+"token", "vault:api#token")))
		wantData(t, edited, texts{"pw": "two", "token": "t"})
		if _, err := lagging.refresh(edited); !errors.Is(err, ErrOlderRead) {
			t.Errorf("a refresh after an edit gave %v", err)
		}
		if _, err := lagging.write(live, annotated(live, annotation.DataPrefix+"copy", "vault:app/db#pw")); !errors.Is(err, ErrOlderRead) {
			t.Errorf("a new key from the older version gave %v", err)
		}
		wantData(t, must(t)(serving(3, "one").refresh(live)), texts{"pw": "one"}) // a real rollback

		for _, wayOut := range []change{
			{old: live, next: live, request: manualRefresh{}},
			{old: live, next: annotated(live, annotation.ForceRefresh, "1")},
		} {
			wantData(t, must(t)(lagging.refresh(must(t)(lagging.run(wayOut)))), texts{"pw": "one"})
		}
	})
}

func TestTimesFromAStoresEarlierAddressSayNothing(t *testing.T) {
	at := func(address string, w world) world {
		w.settings = func(string) string { return address }
		return w
	}
	eachForm(t, func(t *testing.T, written *corev1.Secret) {
		live := must(t)(at("here", serving(5, "five")).write(nil, written))
		if _, err := at("here", serving(2, "two")).refresh(live); !errors.Is(err, ErrOlderRead) {
			t.Errorf("at the same address: got %v", err)
		}
		moved := must(t)(at("there", serving(2, "two")).refresh(live))
		wantData(t, moved, texts{"pw": "two"})
		if _, err := at("there", serving(1, "one")).refresh(moved); !errors.Is(err, ErrOlderRead) {
			t.Errorf("at the new address: got %v", err)
		}
	})
}

func TestAHeldValueOutlastsAnUnrelatedKey(t *testing.T) {
	eachForm(t, func(t *testing.T, written *corev1.Secret) {
		deleted := newWorld('k', texts{"api": `{"token":"t"}`})
		live := must(t)(serving(1, "one").write(nil, written))
		live.Annotations[annotation.Error] = "why"
		for _, next := range []*corev1.Secret{
			annotated(live, annotation.DataPrefix+"token", "vault:api#token"),
			annotated(live, annotation.From, live.Annotations[annotation.From]+"\nvault:api"),
		} {
			edited := must(t)(deleted.write(live, next))
			wantData(t, edited, texts{"pw": "one", "token": "t"})
			if _, err := deleted.refresh(edited); !errors.Is(err, errLost) || edited.Annotations[annotation.Error] != "why" {
				t.Errorf("the fault is %q, and a refresh gave %v", edited.Annotations[annotation.Error], err)
			}
			wantData(t, must(t)(serving(2, "two").refresh(edited)), texts{"pw": "two", "token": "t"})
		}
		wantData(t, must(t)(deleted.write(live, annotated(live, annotation.ForceRefresh, "1"))), texts{"pw": "none"})
		wantData(t, must(t)(deleted.write(live, annotated(live, annotation.DataPrefix+"pw", "vault:app/db#pw | default new"))), texts{"pw": "new"})
	})
}

func TestReorderingFromDropsNoHeldKey(t *testing.T) {
	live := must(t)(serving(1, "one").write(nil, manifest(texts{annotation.From: "vault:app/db | optional"}, nil)))
	_, err := newWorld('k', texts{"api": `{"token":"t"}`}).write(live, annotated(live, annotation.From, "vault:api\nvault:app/db | optional"))
	if !errors.Is(err, errLost) {
		t.Errorf("got %v", err)
	}
}

// A worldStore serves whichever world it points to.
type worldStore struct{ *world }

func (worldStore) Canonical(path string) (string, error)          { return path, nil }
func (worldStore) List(context.Context, string) ([]string, error) { return []string{"db"}, nil }
func (s worldStore) Read(_ context.Context, path, _ string) (store.Secret, error) {
	return s.lookup(ref.Source{Path: path})
}

// replica has a cache of its own.
func replica(t *testing.T, w *world) *Filler {
	r := resolver.New(resolver.Config{Stores: []resolver.StoreConfig{{
		Name: "vault", Rules: []resolver.Rule{{Namespaces: []string{"ns"}, Paths: []string{"app/*"}}},
		Open: func(string) (store.Store, error) { return worldStore{w}, nil },
	}}})
	t.Cleanup(r.Close)
	return &Filler{Resolver: r, Key: func() hashkey.Key { return w.key }, Config: func() *config.Config { return &config.Config{} }}
}

func TestVersionsAreOrderedAcrossReplicas(t *testing.T) {
	w, tenant := serving(1, "one"), resolver.Tenant{Namespace: "ns"}
	admitOn := func(f *Filler, c change) *corev1.Secret {
		t.Helper()
		p, err := planFill(f.terms(), c)
		o, err := f.admit(t.Context(), tenant, p, err)
		return must(t)(&corev1.Secret{ObjectMeta: manifest(o.annotations, nil).ObjectMeta, Data: o.data}, err)
	}
	leader, follower := replica(t, &w), replica(t, &w)
	compare := func(live *corev1.Secret) Comparison {
		return Compare(t.Context(), leader, tenant, live, resolver.Options{NotBefore: time.Now()})
	}
	live := admitOn(follower, change{next: manifest(texts{annotation.From: "vault:app/*"}, nil)})

	released, _ := parseState(live.Annotations[annotation.State])
	released.Created = nil
	if c := compare(annotated(live, annotation.State, released.String())); c.Err != nil || c.Differs {
		t.Errorf("a state with no record differs: %v, with the error %v", c.Differs, c.Err)
	}

	w = serving(2, "two")
	live = admitOn(leader, change{old: live, next: live, request: refill{}})
	w = serving(1, "one")
	if err := compare(live).Err; !errors.Is(err, ErrOlderRead) {
		t.Errorf("an older secret in a folder gave %v", err)
	}

	// The follower's cache still has version 1, whose content version 3 brings back.
	w = serving(3, "one")
	vouched := refill{reads: readDigests(w.key, "ns", "db", compare(live).Reads.Sums())}
	wantData(t, admitOn(follower, change{old: live, next: live, request: vouched}), texts{"db": `{"pw":"one"}`})
}

func TestTheRecordOfVersionsGivesWayToTheSizeLimit(t *testing.T) {
	live := must(t)(serving(0, "one").write(nil, manifest(texts{annotation.DataPrefix + "pw": "vault:app/db#pw"}, nil)))
	live.Annotations["p"] = strings.Repeat("x", annotation.Room(live.Annotations)-len("p"))
	wantData(t, must(t)(serving(2, "two").refresh(live)), texts{"pw": "two"})
}
