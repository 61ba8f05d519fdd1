package aws_test

import (
	"maps"
	"testing"

	"github.com/keyfill/keyfill/hack/cluster"
	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/aws"
)

func TestBatchGivesEachPathItsOwnValueAndLeavesOutTheRest(t *testing.T) {
	cluster.SkipIfShort(t)
	parameters, err := aws.NewParameterStore(aws.ParameterStoreConfig{Region: cluster.MotoRegion, Endpoint: moto.Endpoint}, store.Identity{})
	check(t, err)
	for folder, s := range map[string]store.Store{"batch/": open(t, moto.Endpoint), "/batch/": parameters} {
		want := map[string]string{folder + "z": "last", folder + "a": "first"}
		for path, value := range want {
			if s == parameters {
				check(t, moto.PutParameter(t.Context(), path, value))
			} else {
				check(t, moto.PutSecret(t.Context(), path, value))
			}
		}
		found, err := s.(store.Batcher).ReadBatch(t.Context(), []string{folder + "z", folder + "absent", folder + "a"})
		if err != nil || !maps.EqualFunc(found, want, func(got store.Secret, want string) bool { return got.RevealPayload() == want }) {
			t.Errorf("%s: got %d secrets and %v, want %v", folder, len(found), err, want)
		}
		for path, secret := range found {
			if ordered := !secret.Created().IsZero(); ordered != (s == parameters) {
				t.Errorf("%s: got the creation time %v, want one from Parameter Store alone", path, secret.Created())
			}
		}
	}
}
