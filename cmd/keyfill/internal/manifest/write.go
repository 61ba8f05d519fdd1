package manifest

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	goyaml "go.yaml.in/yaml/v3"
)

// kubectl reads YAML 1.1, in which these are not text.
var oldScalar = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|=|<<|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?)$`)

// Text returns a scalar that is written as plainly as it can be while kubectl reads back the same text.
func Text(text string) *goyaml.Node {
	node := scalar(text, 0)
	if oldScalar.MatchString(text) {
		node.Style = goyaml.DoubleQuotedStyle
	}
	return node
}

// Mapping returns a map of alternating keys and values, without the entries whose value is nil or an empty map or list.
func Mapping(pairs ...*goyaml.Node) *goyaml.Node {
	node := &goyaml.Node{Kind: goyaml.MappingNode}
	for pair := range slices.Chunk(pairs, 2) {
		if value := pair[1]; value != nil && (value.Kind == goyaml.ScalarNode || len(value.Content) > 0) {
			node.Content = append(node.Content, pair...)
		}
	}
	return node
}

// Marshal writes one document, indented as manifests are.
func Marshal(node *goyaml.Node) ([]byte, error) {
	var text bytes.Buffer
	encoder := goyaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(exact(node)); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return text.Bytes(), err
}

// exact copies a tree without the styles in which the encoder changes text: it misplaces white
// space at the start of a block, and adds lines to a folded one.
func exact(node *goyaml.Node) *goyaml.Node {
	out := *node
	switch text := node.Value; {
	case !strings.Contains(text, "\n") && node.Style&(goyaml.LiteralStyle|goyaml.FoldedStyle) == 0, text == "":
	case strings.ContainsAny(text[:1], " \t\n"):
		out.Style = goyaml.DoubleQuotedStyle
	case node.Style&goyaml.FoldedStyle != 0:
		out.Style = goyaml.LiteralStyle
	}
	out.Content = make([]*goyaml.Node, len(node.Content))
	for i, inner := range node.Content {
		out.Content[i] = exact(inner)
	}
	return &out
}

// Restyle lays out a tree that was read from JSON as block YAML.
func Restyle(node *goyaml.Node) {
	if node.Style = 0; node.ShortTag() == "!!str" {
		node.Style = Text(node.Value).Style
	}
	for _, inner := range node.Content {
		Restyle(inner)
	}
}
