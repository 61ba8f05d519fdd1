package check

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	kyaml "sigs.k8s.io/yaml"

	"github.com/keyfill/keyfill/cmd/keyfill/internal/config"
	"github.com/keyfill/keyfill/cmd/keyfill/internal/manifest"
	"github.com/keyfill/keyfill/internal/admit"
)

var (
	lineIn  = regexp.MustCompile(`^(?:yaml: )?line (\d+): `)
	fieldIn = regexp.MustCompile(`^unknown field "([^"]+)"|Go struct field \w*\.(\S+)|^([\w.\[\]-]+): `)
)

// Configuration parses the text of a configuration file, or of the chart's values, or says where it is wrong.
func Configuration(file string, text []byte) (*config.Config, []manifest.Finding) {
	root := manifest.Document{Node: &yaml.Node{Line: 1}}
	if tree := new(yaml.Node); yaml.Unmarshal(text, tree) == nil && len(tree.Content) > 0 {
		root.Node = tree.Content[0]
	}
	if inValues := root.Find("config"); inValues != nil && root.Find("stores") == nil {
		var values struct{ Config json.RawMessage }
		if kyaml.Unmarshal(text, &values) == nil { // as Helm reads it
			root.Node, text = inValues, values.Config
		}
	}
	parsed, err := config.Parse(text)
	var findings []manifest.Finding
	for _, problem := range admit.Flatten(err) {
		finding := manifest.Finding{File: file, Line: 1, Message: strings.Join(strings.Fields(problem.Error()), " ")}
		if match := lineIn.FindStringSubmatch(finding.Message); match != nil {
			finding.Line, _ = strconv.Atoi(match[1])
			finding.Message = strings.TrimPrefix(finding.Message, match[0])
		} else if match := fieldIn.FindStringSubmatch(finding.Message); match != nil {
			finding.Line = root.Line(strings.FieldsFunc(strings.Join(match[1:], ""), func(r rune) bool { return strings.ContainsRune(".[]", r) })...)
		}
		findings = manifest.Append(findings, finding)
	}
	return parsed, findings
}
