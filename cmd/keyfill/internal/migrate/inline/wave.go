package inline

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyfill/keyfill/internal/annotation"
)

const (
	wavePrefix     = "wave.pusher.com/"
	waveOptIn      = wavePrefix + "update-on-config-change"
	waveSecrets    = wavePrefix + "extra-secrets"
	waveConfigMaps = wavePrefix + "extra-configmaps"
)

// convertWave leaves Wave's config-hash on the template, since removing it would roll the Pods.
func (c *converter) convertWave() {
	if !c.is("apps/v1", "Deployment", "StatefulSet", "DaemonSet") {
		return
	}
	annotations := c.annotations(nil)
	optedIn := textAt(annotations, waveOptIn) == "true"
	for _, e := range entries(annotations) {
		switch e.name() {
		case waveOptIn:
			c.convertWaveOptIn(e, optedIn)
		case waveSecrets, waveConfigMaps:
			if optedIn {
				c.convertWaveExtras(e)
			}
		default:
			if strings.HasPrefix(e.name(), wavePrefix) {
				c.refuse(e.key, "annotation %s: keyfill has no equivalent; remove it, and any schedulerName that Wave set", e.name())
			}
			continue
		}
		c.remove(annotationsPath(nil), e.name())
	}
}

func (c *converter) convertWaveOptIn(e entry, optedIn bool) {
	mode := "off"
	if optedIn {
		mode = "all"
	}
	if existing := find(c.annotations(nil), annotation.Rollout); existing != nil && existing.Value != mode {
		c.refuse(e.key, "annotation %s: it means %s: %q, which is set otherwise; keep one of the two", e.name(), annotation.Rollout, mode)
	}
	c.annotate(nil, annotation.Rollout, mode, comments(e.key, e.value))
}

func (c *converter) convertWaveExtras(e entry) {
	watches := annotation.List(textAt(find(c.out, annotationsPath(nil)...), annotation.Watch))
	watched := sets.New(watches...)
	for item := range strings.SplitSeq(textAt(e.value), ",") {
		namespace, name, qualified := strings.Cut(item, "/")
		if !qualified {
			namespace, name = c.Namespace, item
		}
		switch {
		case item == "":
			continue
		case strings.TrimSpace(item) != item || len(validation.IsDNS1123Subdomain(name)) > 0:
			c.refuse(e.key, "annotation %s: Wave finds no object named %q; correct or remove it, and put no space around commas", e.name(), item)
		case c.Namespace == "" && qualified:
			c.refuse(e.key, "annotation %s: %q names a namespace and the workload does not; if they are the same, write only the name", e.name(), item)
		case namespace != c.Namespace:
			c.refuse(e.key, "annotation %s: %q is in another namespace, and keyfill watches only the workload's; copy it here, as a Kubernetes store can for a Secret, and name the copy", e.name(), item)
		}
		if e.name() == waveConfigMaps {
			name = "configmap/" + name
		}
		if !watched.Has(name) {
			watched.Insert(name)
			watches = append(watches, name)
		}
	}
	if len(watches) > 0 {
		c.annotate(nil, annotation.Watch, strings.Join(watches, ","), comments(e.key, e.value))
	}
}
