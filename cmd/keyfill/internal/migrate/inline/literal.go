package inline

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// In these patterns, \x00 stands for a placeholder.
var (
	authScheme = regexp.MustCompile(`(?i)\b(bearer|basic) +\x00`)
	longWord   = regexp.MustCompile(`[A-Za-z0-9]{16,}`)

	credentials = []*regexp.Regexp{
		// A telling name with a literal value, as in password=…, "apiKey": "…", <token>… or a YAML block.
		regexp.MustCompile(`(?i)(pass(word|wd|phrase)?|pwd|secret|token|key|credentials?|auth(orization)?|sig(nature)?)["']?[ \t]*[:=>][ \t]*([|>][+-]?\s+)?["']?[^\s"'\x00|<>{\[]`),
		regexp.MustCompile(`(?i)(pass(word)?|bearer)[ \t]+["']?[^\s"'\x00:=]`),
		regexp.MustCompile(`:[^\s:/@\x00]+@`), // the password in a URL
		regexp.MustCompile(`PRIVATE KEY-----\s*[^\s\x00]`),
		regexp.MustCompile(`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`),
	}
)

// isBinary reports whether the literal text is something that an annotation cannot hold.
func (t template) isBinary() bool {
	text := t.around("")
	return !utf8.ValidString(text) || strings.Contains(text, "\x00")
}

// mayHoldCredential judges the literal text, which kubectl describe and Argo CD would show in an
// annotation. It leans towards yes, since that only leaves the text where it is.
func (t template) mayHoldCredential() bool {
	text := authScheme.ReplaceAllString(t.around("\x00"), "\x00")
	looksRandom := func(word string) bool {
		letters := strings.Map(func(r rune) rune {
			if r <= '9' {
				return -1
			}
			return r
		}, word)
		return letters != "" && letters != word
	}
	return slices.ContainsFunc(longWord.FindAllString(text, -1), looksRandom) ||
		slices.ContainsFunc(credentials, func(pattern *regexp.Regexp) bool { return pattern.MatchString(text) })
}
