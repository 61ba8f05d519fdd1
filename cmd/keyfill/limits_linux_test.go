package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/keyfill/keyfill/hack/cluster"
)

// memoryCap is in KiB. The Go runtime dies when the kernel refuses it more.
const memoryCap = 512 << 10

// numbered repeats text, with each NUM replaced by the round's number.
func numbered(count int, text string) string {
	var all strings.Builder
	for i := range count {
		all.WriteString(strings.ReplaceAll(text, "NUM", strconv.Itoa(i)))
	}
	return all.String()
}

func runCapped(t *testing.T, binary string, args ...string) (output string, status int) {
	t.Helper()
	script := fmt.Sprintf(`ulimit -d %d && exec "$@"`, memoryCap)
	command := exec.CommandContext(t.Context(), "sh", append([]string{"-c", script, "sh", binary}, args...)...)
	command.Env = append(os.Environ(), "GOMAXPROCS=2") // each thread's stack counts towards the cap
	out, err := command.CombinedOutput()
	if err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return string(out), command.ProcessState.ExitCode()
}

func TestLimitsHoldUnderACapOnMemory(t *testing.T) {
	cluster.SkipIfShort(t)
	binary, err := cluster.BuildKeyfill(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	const (
		secret   = "---\napiVersion: v1\nkind: Secret\nmetadata:\n  name: a\n  annotations:\n    keyfill.io/inline: 'true'\n"
		external = "---\napiVersion: external-secrets.io/v1\nkind: ExternalSecret\nmetadata: {name: aNUM}\nspec:\n  secretStoreRef: {name: s}\n"
		template = external + "  data: [{secretKey: a, remoteRef: {key: a}}]\n  target:\n    template:\n      data:\n"
	)
	repeat := strings.Repeat
	both, check, migrate := []string{"check", "migrate"}, []string{"check"}, []string{"migrate"}
	for _, c := range []struct {
		name     string
		commands []string
		input    string
		want     string
	}{
		{"many documents of aliases", both, repeat(secret+"a: &a ["+repeat("x,", 300)+"]\nb: ["+repeat("*a,", 300)+"]\n", 300), "aliases expand over the limit of 1000000 values"},
		{"aliases of a long text", both, secret + "a: &a " + repeat("x", 1<<20) + "\nb: [" + repeat("*a,", 10_000) + "]", "or 16 MiB"},
		{"an alias of itself", check, secret + "a: &a [*a]", "aliases expand over the limit"},
		{"open brackets", both, repeat("[", 6<<20), "limit of 200 levels"},
		{"closed brackets", both, repeat("[", 3<<20) + repeat("]", 3<<20), "limit of 200 levels"},
		{"nested YAML", check, repeat("- ", 20_000), "limit of 200 levels"},
		{"a wide YAML list", check, "a: [" + repeat("a,", 3<<20) + "]", "limit of 1000000 entries"},
		{"a wide JSON list", check, "[" + repeat("1,", 3<<20) + "1]", "limit of 1000000 entries"},
		{"comments", check, repeat("--- #\n", 1<<20), "limit of 1000000 entries"},
		{"lines that indenting would multiply", check, secret + "a: " + repeat("[", 190) + `"` + repeat(`x\n`, 1<<20) + `"` + repeat("]", 190), "limit of 250000 values or 8 MiB"},
		{"a long name", check, "{apiVersion: v1, kind: Secret, metadata: {name: " + repeat("x", 2000) + "}}", "limit of 1024 bytes"},
		{"long annotations", check, secret + "    keyfill.io/data: '[" + repeat("a,", 900_000) + "]'", "limit of 256 KiB"},
		{"many findings in one object", check, secret + numbered(10_000, "    aNUM: 1\n"), "the limit for one object is 100"},
		{"many findings under a long key", migrate, "apiVersion: v1\nkind: ConfigMap\n? " + repeat("k", 1<<20) + "\n:\n" + repeat("- <path:a#b>\n", 100_000), "the limit for one object is 100"},
		{"many placeholders", migrate, secret + "stringData:\n" + numbered(20_000, "  aNUM: <path:secret/data/a#b>\n"), "limit of 1000 placeholders"},
		{"a long path for each placeholder", migrate, secret + "    avp.kubernetes.io/path: " + repeat("p", 1<<20) + "\nstringData: {a: " + repeat("<a>", 999) + "}", "limit of 4 KiB"},
		{"many entries of data", migrate, external + "  data:\n" + numbered(1001, "  - {secretKey: aNUM, remoteRef: {key: a}}\n"), "limit of 1000 entries"},
		{"a template that doubles", migrate, template + `        a: '{{$a := .a}}` + repeat(`{{$a = printf "%s%s" $a $a}}`, 60) + "{{$a}}'", "limit of 1 MiB"},
		{"a template that indents", migrate, template + "        a: '" + repeat("{{.a | b64enc | indent 65000}}", 20_000) + "'", "limit of 1 MiB"},
		{"a long pipeline", migrate, template + "        a: '{{.a" + repeat("|trim", 100_000) + "}}'", "limit of 1 MiB"},
		{"a long selector", migrate, template + "        a: '{{(fromJson .a)" + repeat(".a", 300_000) + "}}'", "limit of 1 MiB"},
		{"many conditions", migrate, "{apiVersion: external-secrets.io/v1, kind: ClusterSecretStore, metadata: {name: s}, spec: {conditions: [" + repeat("{},", 1001) + "]}}", "limit of 1000 conditions"},
	} {
		path := save(t, filepath.Join(t.TempDir(), "input.yaml"), c.input)
		for _, command := range c.commands {
			t.Run(command+" "+c.name, func(t *testing.T) {
				if output, status := runCapped(t, binary, command, path); status != exitFailure || !strings.Contains(output, c.want) || len(output) > 256<<10 {
					t.Errorf("got status %d and %d bytes, want 1 and %q:\n%.1000s", status, len(output), c.want, output)
				}
			})
		}
	}

	t.Run("an endless file", func(t *testing.T) {
		for _, args := range [][]string{{"check", "/dev/zero"}, {"check", "--config", "/dev/zero"}} {
			if output, status := runCapped(t, binary, args...); status != exitFailure || !strings.Contains(output, "limit of 128 MiB") {
				t.Errorf("%q: got status %d and %.1000s", args, status, output)
			}
		}
	})

	// Its trees would not fit under the cap together.
	t.Run("a fleet passes", func(t *testing.T) {
		workload := "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\nspec:\n  template:\n    spec:\n      containers:\n      - name: a\n        env:\n" +
			numbered(200, "        - name: VNUM\n          value: v\n")
		path := save(t, filepath.Join(t.TempDir(), "fleet.yaml"), repeat(workload+secret+"stringData: {a: '<vault:a#b>'}\n", 3000))
		if output, status := runCapped(t, binary, "check", path); status != 0 || output != "3000 objects checked, 0 findings\n" {
			t.Errorf("got status %d and %.1000s", status, output)
		}
	})
}

func TestAFolderMayNotLinkToADevice(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(os.DevNull, filepath.Join(dir, "a.yaml")); err != nil {
		t.Fatal(err)
	}
	if _, status := runCheck(t, "", dir); status != exitMisuse {
		t.Errorf("got status %d", status)
	}
}
