package pod

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/keyfill/keyfill/internal/companion"
	"github.com/keyfill/keyfill/internal/controller/collect"
	"github.com/keyfill/keyfill/internal/fill"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/internal/usage"
	"github.com/keyfill/keyfill/resolver/ref"
)

// These names were released here. Their code is under internal.
type (
	// Companions makes the Secrets that hold Pods' values.
	Companions = companion.Companions
	// A Collector deletes the companions that nothing needs, and makes missing ones again.
	Collector = collect.Collector
)

// NewCompanions returns Companions that fill with filler.
func NewCompanions(client kubernetes.Interface, filler *fill.Filler) *Companions {
	return companion.New(client, filler)
}

// NewCollector returns a Collector that does nothing until Start, and raises no events.
func NewCollector(companions *Companions, cluster *kube.Cluster, workloads *usage.Index) *Collector {
	return collect.New(companions, cluster, workloads, nil)
}

// Check finds what would refuse a template's Pods. try is given their companion, in no namespace.
func Check(syntax ref.Syntax, template *corev1.PodTemplateSpec, try func(*corev1.Secret) error) error {
	return companion.Check(syntax, template, try)
}
