package eso

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyfill/keyfill/cmd/keyfill/internal/manifest"
	"github.com/keyfill/keyfill/internal/annotation"
)

// A secret is the manifest that takes an ExternalSecret's place.
type secret struct {
	name, namespace, kind string
	immutable             bool
	labels, annotations   map[string]string
	finalizers            []string

	from []string
	// references and literals are by key.
	references, literals map[string]string
	refresh              string
}

var (
	// leftBehind are the prefixes of what tools write on a live ExternalSecret, and of what only ESO reads.
	leftBehind = []string{
		corev1.LastAppliedConfigAnnotation, "argocd.argoproj.io/tracking-id", "force-sync", group + "/", "reconcile." + group + "/",
	}
	// forDeployers are the prefixes of annotations that tell a tool how to apply the manifest, such as its sync wave.
	forDeployers = []string{"argocd.argoproj.io/", "helm.sh/", "kustomize.toolkit.fluxcd.io/"}
)

func startsWithAny(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// metadata starts the Secret. ESO copies an ExternalSecret's own labels and annotations only if it has no template.
func (c *conversion) metadata() *secret {
	own, t := c.Metadata, c.Spec.Target.Template
	s := &secret{
		name: cmp.Or(c.Spec.Target.Name, own.Name), namespace: own.Namespace, immutable: c.Spec.Target.Immutable,
		labels: map[string]string{}, annotations: map[string]string{}, references: map[string]string{}, literals: map[string]string{},
	}
	for name, text := range own.Labels {
		if t == nil && !startsWithAny(name, leftBehind) {
			s.labels[name] = text
		}
	}
	for name, text := range own.Annotations {
		if (t == nil || startsWithAny(name, forDeployers)) && !startsWithAny(name, leftBehind) {
			s.annotations[name] = text
		}
	}
	where := at("metadata")
	if t != nil {
		s.kind, s.finalizers, where = t.Type, t.Metadata.Finalizers, at("spec.target.template.metadata")
		c.copyConstants(where.in("labels"), s.labels, t.Metadata.Labels)
		c.copyConstants(where.in("annotations"), s.annotations, t.Metadata.Annotations)
	}
	for _, name := range slices.Sorted(maps.Keys(s.annotations)) {
		if annotation.IsKeyfill(name) || name == annotation.AVPPath {
			c.refusef(where.in("annotations", name), "the annotation %s would change how keyfill fills the Secret; remove it", name)
		}
	}
	return s
}

func (c *conversion) copyConstants(where position, to, templates map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(templates)) {
		var ok bool
		if to[name], ok = c.expand(where.in(name), templates[name]).constant(); !ok {
			c.refusef(where.in(name), "%s takes its text from the store, and keyfill puts values only in data; write the text out", name)
		}
	}
}

func (s *secret) setRefresh(interval time.Duration) {
	s.refresh = strings.Replace(strings.Replace(interval.String(), "m0s", "m", 1), "h0m", "h", 1)
	if interval == 0 {
		s.refresh = "never"
	}
}

func (s *secret) node() *yaml.Node {
	text := manifest.Text
	unlessEmpty := func(value string) *yaml.Node {
		if value == "" {
			return nil
		}
		return text(value)
	}
	finalizers := &yaml.Node{Kind: yaml.SequenceNode}
	for _, name := range s.finalizers {
		finalizers.Content = append(finalizers.Content, text(name))
	}
	var immutable *yaml.Node
	if s.immutable {
		immutable = &yaml.Node{Kind: yaml.ScalarNode, Value: "true"}
	}

	from := strings.Join(s.from, "\n")
	if len(s.from) > 1 {
		from += "\n"
	}
	named, others := map[string]string{}, map[string]string{}
	for key, value := range s.references {
		if name := annotation.DataPrefix + key; len(validation.IsQualifiedName(name)) == 0 {
			named[name] = value
		} else {
			others[key] = value
		}
	}
	var dataMap []byte
	if len(others) > 0 {
		dataMap, _ = manifest.Marshal(manifest.Mapping(sortedPairs(others)...)) // a map of text cannot fail
	}
	annotations := slices.Concat(sortedPairs(s.annotations), []*yaml.Node{text(annotation.From), unlessEmpty(from)}, sortedPairs(named),
		[]*yaml.Node{text(annotation.Data), unlessEmpty(string(dataMap)), text(annotation.Refresh), unlessEmpty(s.refresh)})

	return manifest.Mapping(
		text("apiVersion"), text("v1"),
		text("kind"), text("Secret"),
		text("metadata"), manifest.Mapping(
			text("name"), text(s.name),
			text("namespace"), unlessEmpty(s.namespace),
			text("labels"), manifest.Mapping(sortedPairs(s.labels)...),
			text("annotations"), manifest.Mapping(annotations...),
			text("finalizers"), finalizers),
		text("type"), unlessEmpty(s.kind),
		text("immutable"), immutable,
		text("stringData"), manifest.Mapping(sortedPairs(s.literals)...))
}

func sortedPairs(entries map[string]string) (pairs []*yaml.Node) {
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		pairs = append(pairs, manifest.Text(name), manifest.Text(entries[name]))
	}
	return pairs
}
