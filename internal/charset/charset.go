// Package charset turns the bytes of a file or a secret into UTF-8.
package charset

import (
	"bytes"
	"errors"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errBroken = errors.New("it is not valid UTF-16")

// Decode converts UTF-16, and drops a leading byte order mark. Any other bytes stay as they are.
func Decode(raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(withoutMark(raw).NewDecoder()), raw)
	// The decoder reports nothing: it writes U+FFFD for what is broken, which would change a secret.
	count := func(in []byte, sequence string) int { return bytes.Count(in, []byte(sequence)) }
	if err != nil || count(text, "\ufffd") > count(raw, "\ufffd")+count(raw, "\xff\xfd")+count(raw, "\xfd\xff") {
		return nil, errBroken
	}
	return text, nil
}

// withoutMark is the encoding of text that has no byte order mark. As in YAML 1.2, the first
// character is taken to be ASCII, so a zero byte in it means UTF-16.
func withoutMark(raw []byte) encoding.Encoding {
	switch bytes.IndexByte(raw[:min(len(raw), 2)], 0) {
	case 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case 1:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	return encoding.Nop
}
