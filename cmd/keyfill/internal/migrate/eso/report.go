// Package eso converts the External Secrets Operator's objects: ExternalSecrets to Secrets with
// references, and stores to keyfill's configuration.
package eso

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keyfill/keyfill/cmd/keyfill/internal/manifest"
)

const (
	group = "external-secrets.io"

	kindExternalSecret = "ExternalSecret"
	kindStore          = "SecretStore"
	kindClusterStore   = "ClusterSecretStore"
)

// Owns reports whether a document is of one of the operator's kinds.
func Owns(d manifest.Document) bool {
	prefix, _, _ := strings.Cut(d.APIVersion, "/")
	return prefix == group || strings.HasSuffix(prefix, "."+group)
}

func isKind(d manifest.Document, kinds ...string) bool {
	return (d.APIVersion == group+"/v1" || d.APIVersion == group+"/v1beta1") && slices.Contains(kinds, d.Kind)
}

// A position leads to a field of a document, by keys and list indexes.
type position []string

func at(dotted string) position {
	return strings.FieldsFunc(dotted, func(r rune) bool { return strings.ContainsRune(".[]", r) })
}

func (p position) in(steps ...string) position { return slices.Concat(p, steps) }

// A report gathers what is to be said of one object.
type report struct {
	document manifest.Document
	// findings keep the object out of the output, and notes do not.
	findings, notes []manifest.Finding
}

func (r *report) sayf(where position, format string, args ...any) manifest.Finding {
	return r.document.At(strings.TrimSpace(r.document.Kind+" "+r.document.Name)+": "+fmt.Sprintf(format, args...), where...)
}

func (r *report) refusef(where position, format string, args ...any) {
	if len(r.findings) <= manifest.MaxObjectFindings {
		r.findings = manifest.AppendToObject(r.findings, r.sayf(where, format, args...))
	}
}

func (r *report) notef(where position, format string, args ...any) {
	r.notes = manifest.AppendToObject(r.notes, r.sayf(where, format, args...))
}

// decode returns the fields that into lacks. Most likely they are misspelt, or newer than keyfill.
func (r *report) decode(into any) (unknown []string, ok bool) {
	unknown, err := r.document.DecodeStrict(into)
	if err != nil {
		r.findings = append(r.findings, r.document.Unreadable(err))
	} else if r.document.Name == "" {
		r.refusef(at("metadata"), "has no name; add metadata.name")
	}
	return unknown, len(r.findings) == 0
}

func (r *report) refuseUnknown(field string) {
	r.refusef(at(field), "the field %s is not known, so its effect cannot be kept; check its spelling and indentation, or remove it", field)
}
