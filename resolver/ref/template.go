package ref

import "strings"

// A Template is text with references in it. The zero Template is empty text.
type Template struct{ parts []part }

type partKind int

const (
	literal partKind = iota
	placeholder
	escape // the "!" of "<!name:"
)

// A part is a run of the template as written.
type part struct {
	kind partKind
	text string
	ref  Ref
}

// Refs returns the references in the order written, with any repeats.
func (t Template) Refs() []Ref {
	var refs []Ref
	for _, p := range t.parts {
		if p.kind == placeholder {
			refs = append(refs, p.ref)
		}
	}
	return refs
}

// Escapes counts the "<!" that stand for a plain "<".
func (t Template) Escapes() int {
	count := 0
	for _, p := range t.parts {
		if p.kind == escape {
			count++
		}
	}
	return count
}

// Canonical returns the template with each reference in its canonical spelling. It includes the
// text around them, so that of an inline template is as secret as the data it came from.
func (t Template) Canonical() string {
	if len(t.parts) == 1 && t.parts[0].kind == placeholder {
		return t.parts[0].ref.Canonical()
	}
	var b strings.Builder
	for _, p := range t.parts {
		if p.kind == placeholder {
			b.WriteString("<" + p.ref.Canonical() + ">")
		} else {
			b.WriteString(p.text)
		}
	}
	return b.String()
}

// Rendered is a filled template.
type Rendered struct {
	Value []byte
	// Omitted says that an optional reference was absent, so the key is to be left out.
	// There is then no Value and there are no Spans.
	Omitted bool
	Spans   []Span
}

// A Span says that Value[Start:End] came from the placeholder Text. An escape is an empty range
// with the Text "!". No Span holds any of the text around a placeholder.
type Span struct {
	Start, End int
	Text       string
}

// Rebuild returns, byte for byte, the template that gave value and spans.
func Rebuild(value []byte, spans []Span) (string, error) {
	var b strings.Builder
	at := 0
	for _, span := range spans {
		if span.Start < at || span.End < span.Start || span.End > len(value) || span.Text == "" {
			return "", problem("the recorded placeholders do not fit the value", "apply the manifest with its placeholders again")
		}
		b.Write(value[at:span.Start])
		b.WriteString(span.Text)
		at = span.End
	}
	b.Write(value[at:])
	return b.String(), nil
}
