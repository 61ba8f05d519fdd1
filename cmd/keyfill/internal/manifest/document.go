package manifest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	goyaml "go.yaml.in/yaml/v3"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// A Document is one object. The items of a List are Documents of their own.
type Document struct {
	File string
	// Index is its place among the objects of the input.
	Index int
	// Node is a mapping, with its comments and positions. Aliases and merge keys are already expanded.
	Node                              *goyaml.Node
	APIVersion, Kind, Namespace, Name string
}

// Decode fills an API type as kubectl and the API server would. Its error quotes no text of the file.
func (d Document) Decode(into any) error {
	_, err := d.DecodeStrict(into)
	return err
}

// DecodeStrict is Decode that also names the fields that the type lacks, as in "spec.data[0].x".
func (d Document) DecodeStrict(into any) (unknown []string, err error) {
	text, err := Marshal(d.Node)
	if err == nil {
		text, err = yaml.YAMLToJSON(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %s cannot be written as JSON; use only text, numbers and booleans as keys and values", d.Kind, d.Name)
	}
	problems, err := kjson.UnmarshalStrict(text, into, kjson.DisallowUnknownFields)
	if err != nil {
		field, cause := explainDecoding(err)
		return nil, &decodeError{d.Line(strings.Split(field, ".")...), fmt.Sprintf("the API server would reject %s %s: %s", d.Kind, d.Name, cause)}
	}
	for _, problem := range problems {
		if field, ok := errors.AsType[kjson.FieldError](problem); ok {
			unknown = append(unknown, field.FieldPath())
		}
	}
	return unknown, nil
}

// Find returns the node at a path of keys and list indexes, or nil.
func (d Document) Find(path ...string) *goyaml.Node {
	node := d.Node
	for _, step := range path {
		if _, node = child(node, step); node == nil {
			return nil
		}
	}
	return node
}

// Line is that of the last key along path that the document has.
func (d Document) Line(path ...string) int {
	node, line := d.Node, d.Node.Line
	for _, step := range path {
		key, value := child(node, step)
		if value == nil {
			break
		}
		node, line = value, key.Line
	}
	return line
}

// At places a message at path.
func (d Document) At(message string, path ...string) Finding {
	return Finding{File: d.File, Line: d.Line(path...), Message: message}
}

// TemplatePath leads to the Pod template of a kind that keyfill sees. For a Pod it is empty.
func (d Document) TemplatePath() (path []string, ok bool) {
	switch d.APIVersion + "/" + d.Kind {
	case "v1/Pod":
		return nil, true
	case "apps/v1/Deployment", "apps/v1/StatefulSet", "apps/v1/DaemonSet", "apps/v1/ReplicaSet", "batch/v1/Job", "argoproj.io/v1alpha1/Rollout":
		return []string{"spec", "template"}, true
	case "batch/v1/CronJob":
		return []string{"spec", "jobTemplate", "spec", "template"}, true
	}
	return nil, false
}

func child(node *goyaml.Node, step string) (key, value *goyaml.Node) {
	if i, err := strconv.Atoi(step); node.Kind == goyaml.SequenceNode && err == nil && i >= 0 && i < len(node.Content) {
		return node.Content[i], node.Content[i]
	}
	if node.Kind == goyaml.MappingNode {
		for pair := range slices.Chunk(node.Content, 2) {
			if pair[0].Value == step {
				return pair[0], pair[1]
			}
		}
	}
	return nil, nil
}

func (d Document) text(path ...string) string {
	if node := d.Find(path...); node != nil && node.Tag != "!!null" {
		return node.Value
	}
	return ""
}
