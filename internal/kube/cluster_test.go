package kube

import (
	"maps"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyfill/keyfill/internal/annotation"
)

func TestTerminatingSecretHasNothingToRefresh(t *testing.T) {
	for name, c := range map[string]struct {
		deleted    *metav1.Time
		have, want Annotations
	}{
		"live": {
			have: Annotations{annotation.From: "vault:db", annotation.Refresh: "1m"},
			want: Annotations{annotation.From: "vault:db", annotation.Refresh: "1m"},
		},
		"terminating": {
			deleted: new(metav1.Now()),
			have:    Annotations{annotation.From: "vault:db", annotation.Refresh: "1m", annotation.State: "{}"},
			want:    Annotations{annotation.From: "vault:db", annotation.Refresh: "never", annotation.State: "{}"},
		},
		"terminating, and not keyfill's": {deleted: new(metav1.Now()), have: Annotations{"other": "x"}},
	} {
		got := summarizeSecret(&metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: c.have, DeletionTimestamp: c.deleted}})
		if !maps.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
