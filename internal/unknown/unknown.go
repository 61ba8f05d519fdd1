// Package unknown keeps the fields of a stored JSON object that this release does not know, so that
// what a later release wrote survives a rollback.
package unknown

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	strictjson "sigs.k8s.io/json"
)

// Fields are an object's own fields that its Go type lacks. Those of nested objects are not among them.
type Fields map[string]json.RawMessage

// Unmarshal decodes text into a struct whose fields have JSON tags, and returns the rest.
func Unmarshal[T any](text []byte, known *T) (Fields, error) {
	strays, err := strictjson.UnmarshalStrict(text, known, strictjson.DisallowUnknownFields)
	if err != nil || len(strays) == 0 {
		return nil, err
	}
	var rest Fields
	if err := json.Unmarshal(text, &rest); err != nil {
		return nil, err
	}
	for field := range reflect.TypeFor[T]().Fields() {
		tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		// Earlier releases ignore case, and would take another spelling for the field itself.
		maps.DeleteFunc(rest, func(name string, _ json.RawMessage) bool { return strings.EqualFold(name, tag) })
	}
	return rest, nil
}

// Marshal encodes a struct, and after its fields the rest in name order. It escapes no HTML.
func Marshal[T any](known *T, rest Fields) ([]byte, error) {
	text, err := encode(known)
	if err != nil || len(rest) == 0 {
		return text, err
	}
	more, err := encode(&rest)
	if err != nil || string(text) == "{}" {
		return more, err
	}
	text[len(text)-1] = ','
	return append(text, more[1:]...), nil
}

func encode[T any](value *T) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}
