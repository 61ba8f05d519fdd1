package inline

import (
	"encoding/base64"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/keyfill/keyfill/internal/annotation"
)

// refuseElsewhere reports the placeholders and references in places that keyfill does not fill.
func (c *converter) refuseElsewhere(hasPods bool) {
	isSecret := c.is("v1", "Secret")
	eachText(c.Node, nil, func(path []string, at *yaml.Node) {
		text := at.Value
		switch {
		case c.givenUp():
		case isSecret && (path[0] == dataField || path[0] == stringDataField):
		case len(c.avp.placeholders(text)) > 0:
			c.refuse(at, "%s: keyfill fills no argocd-vault-plugin placeholder here; %s", strings.Join(path, "."), c.advice(path, hasPods))
		case isSecret || hasPods || path[0] == "metadata": // bank-vaults looks no further
		default:
			if decoded, err := base64.StdEncoding.DecodeString(text); err == nil && path[0] == "binaryData" {
				text = string(decoded)
			}
			if t, err := c.bank.value(text); t != nil || err != nil {
				c.refuse(at, "%s: keyfill fills no bank-vaults reference here; %s", strings.Join(path, "."), c.advice(path, hasPods))
			}
		}
	})
}

func (c *converter) advice(path []string, hasPods bool) string {
	switch {
	case slices.Contains(path, "metadata"):
		return "metadata is not secret, so write the text out, or set it with Helm or Kustomize"
	case c.is("v1", "ConfigMap"):
		return "move the key to a Secret, and have its Pods use that"
	case hasPods && slices.Contains(path, "env"):
		return "replace the variable with the Pod annotation " + annotation.EnvPrefix + "NAME, or " + useASecret
	case hasPods && (slices.Contains(path, "args") || slices.Contains(path, "command")):
		return "write $(NAME), and set that variable with the Pod annotation " + annotation.EnvPrefix + "NAME"
	}
	return "point the object at a Secret that keyfill fills, or if the text is not secret, write it out"
}

// eachText visits the scalars under node, apart from keyfill's own annotations, wherever they are
// nested, and kubectl's copy of the object.
func eachText(node *yaml.Node, path []string, visit func(path []string, at *yaml.Node)) {
	if node.Kind == yaml.ScalarNode {
		visit(path, node)
	}
	for i, item := range items(node) {
		eachText(item, append(path, strconv.Itoa(i)), visit)
	}
	for _, e := range entries(node) {
		if !annotation.IsKeyfill(e.name()) && e.name() != corev1.LastAppliedConfigAnnotation {
			eachText(e.value, append(path, e.name()), visit)
		}
	}
}
