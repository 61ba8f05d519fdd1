package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	goyaml "go.yaml.in/yaml/v3"
)

// isJSON reports whether text is one or more JSON values in a row, or starts as JSON that is nested too deeply.
func isJSON(text []byte) bool {
	if trimmed := bytes.TrimSpace(text); len(trimmed) == 0 || trimmed[0] != '{' && trimmed[0] != '[' {
		return false
	}
	if json.Valid(text) { // unlike a decoder, this copies nothing
		return true
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		var nothing struct{}
		if err := decoder.Decode(&nothing); err != nil && !errors.As(err, new(*json.UnmarshalTypeError)) {
			return errors.Is(err, io.EOF) || isTooDeep(err)
		}
	}
}

// parseJSON is needed because a YAML parser rejects some valid JSON, such as the escapes \/ and \ud83d.
func (p *parser) parseJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var open []*goyaml.Node
	for line, counted, entries := 1, int64(0), 0; ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s:%d: it cannot be read as JSON", p.file, line)
		}
		line, counted = line+bytes.Count(text[counted:decoder.InputOffset()], []byte("\n")), decoder.InputOffset()
		if token == json.Delim('}') || token == json.Delim(']') {
			if len(open) == 1 {
				if err := p.add(open[0]); err != nil {
					return err
				}
				entries = 0
			}
			open = open[:len(open)-1]
			continue
		}
		node := jsonNode(token, line)
		if len(open) > 0 {
			parent := open[len(open)-1]
			if parent.Content = append(parent.Content, node); parent.Kind == goyaml.SequenceNode || len(parent.Content)%2 == 1 {
				entries++
			}
		}
		switch {
		case len(open) >= maxDepth:
			return p.refuse(line, tooDeep)
		case entries > maxEntries:
			return p.refuse(open[0].Line, tooManyEntries)
		case node.Kind != goyaml.ScalarNode:
			open = append(open, node)
		}
	}
}

func jsonNode(token json.Token, line int) *goyaml.Node {
	switch token := token.(type) {
	case json.Delim:
		if token == '[' {
			return &goyaml.Node{Kind: goyaml.SequenceNode, Line: line}
		}
		return &goyaml.Node{Kind: goyaml.MappingNode, Line: line}
	case string:
		node := Text(token)
		node.Line = line
		return node
	case nil:
		return &goyaml.Node{Kind: goyaml.ScalarNode, Tag: "!!null", Value: "null", Line: line}
	}
	return &goyaml.Node{Kind: goyaml.ScalarNode, Value: fmt.Sprint(token), Line: line}
}
