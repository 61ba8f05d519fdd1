package status

import (
	"strconv"
	"strings"
	"testing"
)

func printer(out *strings.Builder) Printer {
	plain := func(text string) string { return text }
	return Printer{Out: out, Good: plain, Bad: plain}
}

func TestOneLongSourceDoesNotWidenEveryRow(t *testing.T) {
	var out strings.Builder
	printer(&out).Table(Report{Secrets: []Secret{{Name: "a", Sources: []string{strings.Repeat("x", 100_000)}}, {Name: "b"}}})
	if out.Len() > 1000 || !strings.Contains(out.String(), "x…") {
		t.Errorf("got %d bytes: %.1000s", out.Len(), &out)
	}
}

func TestATreeStopsRepeatingConsumers(t *testing.T) {
	var s Secret
	for i := range 1000 {
		s.Keys = append(s.Keys, Key{Name: strconv.Itoa(i)})
		s.Consumers = append(s.Consumers, Consumer{Kind: "Pod", Name: strconv.Itoa(i), AllKeys: true})
	}
	var out strings.Builder
	printer(&out).Trees(Report{Secrets: []Secret{s}})
	if got := strings.Count(out.String(), "Pod/"); got != 10_000 || !strings.Contains(out.String(), "-o json lists the consumers") {
		t.Errorf("got %d lines of consumers, want 10000 and a pointer to the rest", got)
	}
}
