package manifest

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

var (
	yamlError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	wrongType = regexp.MustCompile(`cannot unmarshal (\w+).* into Go struct field \w*\.?(\S+) of type (\S+)`)
)

// syntaxFinding keeps the parser's fixed phrases, and drops the one that quotes the file.
func syntaxFinding(file string, err error) Finding {
	line, cause := 1, "it cannot be parsed"
	if match := yamlError.FindStringSubmatch(err.Error()); match != nil {
		if cause = match[2]; match[1] != "" {
			line, _ = strconv.Atoi(match[1])
		}
	}
	if strings.HasPrefix(cause, "unknown anchor") {
		cause = `an alias has no anchor; put quotes around a value that starts with "*"`
	}
	return Finding{file, line, "not valid YAML or JSON: " + cause + "; correct it, or if it is a template, render it first"}
}

type decodeError struct {
	line    int
	message string
}

func (e *decodeError) Error() string { return e.message }

// Unreadable places an error of Decode at the field that caused it, and any other at the first line.
func (d Document) Unreadable(err error) Finding {
	finding := d.At(err.Error())
	if cause, ok := errors.AsType[*decodeError](err); ok {
		finding.Line = cause.line
	}
	return finding
}

func explainDecoding(err error) (field, cause string) {
	if strings.Contains(err.Error(), "base64") {
		return "data", "a value under data is not base64; encode it, or move it to stringData"
	}
	match := wrongType.FindStringSubmatch(err.Error())
	switch {
	case match == nil:
		return "", "a field has a value of the wrong form; check it with kubectl apply --dry-run=server"
	case match[3] == "string":
		return match[2], match[2] + " holds a " + match[1] + " where text belongs; put quotes around it"
	}
	return match[2], match[2] + " holds a " + match[1] + ", which it cannot; check its indentation"
}
