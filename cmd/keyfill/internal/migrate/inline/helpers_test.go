package inline_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/keyfill/keyfill/cmd/keyfill/internal/check"
	"github.com/keyfill/keyfill/cmd/keyfill/internal/manifest"
	"github.com/keyfill/keyfill/cmd/keyfill/internal/migrate/inline"
	"github.com/keyfill/keyfill/internal/config"
	"github.com/keyfill/keyfill/internal/fill"
	"github.com/keyfill/keyfill/internal/hashkey"
	"github.com/keyfill/keyfill/resolver"
	"github.com/keyfill/keyfill/resolver/store"
)

// canary stands for secret text in a manifest. No finding or annotation may hold it.
const canary = "CANARY"

type texts = map[string]string

// payloads are one store's secrets, by PATH or PATH@VERSION.
type payloads texts

func (payloads) Canonical(path string) (string, error) { return path, nil }

func (p payloads) Read(_ context.Context, path, version string) (store.Secret, error) {
	if payload, ok := p[strings.TrimSuffix(path+"@"+version, "@")]; ok {
		return store.FromPayload([]byte(payload)), nil
	}
	return store.Secret{}, store.ErrAbsent
}

const arn = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:db-AbCdEf"

var stores = map[string]payloads{
	"vault": {
		"secret/data/db": `{"user":"app","password":"p\"w","port":5432,"encoded":"aGk=","ca.crt":"A\nB\n",` +
			`"json":"{\"a\":\"1\",\"b\":\"2\"}","yaml":"db:\n  host: h\n"}`,
		"secret/data/db@1": `{"user":"first","password":"old"}`,
		"kv/db":            `{"password":"v1"}`,
	},
	"vault-team.a":      {"secret/data/db": `{"password":"team"}`},
	"prod":              {"secret/data/db": `{"password":"prod"}`},
	"aws":               {"db": `{"password":"now"}`, "db@AWSPREVIOUS": `{"password":"before"}`, arn: `{"password":"by ARN"}`, "blob": "\xff\x00"},
	"azure-shop":        {"db": "now", "db@0123": "before"},
	"azure-billing":     {"db": "other vault"},
	"gcp-acme":          {"db": `{"password":"now"}`, "db@2": "before"},
	"kubernetes-argocd": {"db": `{"password":"argocd's"}`},
	"kubernetes-shared": {"db": `{"password":"shared"}`},
}

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// secretWith takes the insides of a flow mapping of annotations, and the Secret's other fields.
// Those start on line 4.
func secretWith(annotations, rest string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: db, annotations: {%s}}\n%s\n", annotations, rest)
}

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Context() context.Context
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

func read(t tester, text string) manifest.Document {
	t.Helper()
	in, err := manifest.Parse(manifest.Stdin, []byte(text))
	if err != nil || len(in.Held) != 1 {
		t.Fatalf("got %d objects, %v and %v from:\n%s", len(in.Held), in.Findings, err, text)
	}
	return in.Held[0]
}

func written(t tester, node *yaml.Node) string {
	t.Helper()
	out, err := manifest.Marshal(node)
	if err != nil {
		t.Fatalf("writing YAML: %v", err)
	}
	return string(out)
}

// convert returns the output, if there is any, and checks what must hold for every conversion.
func convert(t tester, text string, o inline.Options) (string, inline.Result) {
	t.Helper()
	d := read(t, text)
	before := written(t, d.Node)
	result := inline.Convert(d, o)
	if written(t, d.Node) != before {
		t.Errorf("the input was changed")
	}
	if strings.Contains(fmt.Sprint(result.Findings), canary) {
		t.Errorf("a finding quotes the manifest: %v", result.Findings)
	}
	if result.Node == nil {
		return "", result
	}
	out := written(t, result.Node)
	if again := inline.Convert(read(t, out), o); again.Node != nil || len(again.Findings) > 0 {
		t.Errorf("a second conversion finds something to do, with the findings %v, in:\n%s", again.Findings, out)
	}
	return out, result
}

func expectLintFree(t tester, text string) {
	t.Helper()
	in, err := manifest.Parse(manifest.Stdin, []byte(text))
	if err != nil || in.Objects != 1 {
		t.Fatalf("got %d objects, %v and %v from:\n%s", in.Objects, in.Findings, err, text)
	}
	if report, err := check.Manifests(t.Context(), in, check.Options{}); err != nil || len(report.Findings) > 0 {
		t.Errorf("keyfill check gives %v and %v for:\n%s", report.Findings, err, text)
	}
}

// filled has the webhook's code fill a Secret from stores.
func filled(t tester, s *corev1.Secret) texts {
	t.Helper()
	if strings.Contains(fmt.Sprint(s.Annotations), canary) {
		t.Errorf("secret text went into the annotations %q", s.Annotations)
	}
	settings := resolver.Config{DefaultStore: "vault"}
	for name, p := range stores {
		settings.Stores = append(settings.Stores, resolver.StoreConfig{
			Name: name, Rules: []resolver.Rule{{Namespaces: []string{"*"}, Paths: []string{"**", arn}}},
			Open: func(string) (store.Store, error) { return p, nil },
		})
	}
	key, err := hashkey.New(make([]byte, hashkey.Size))
	if err != nil {
		t.Fatalf("making a key: %v", err)
	}
	filler := fill.Filler{Resolver: resolver.New(settings), Key: func() hashkey.Key { return key }, Config: func() *config.Config { return &config.Config{} }}
	defer filler.Resolver.Close()
	filled, err := filler.FillCompanion(t.Context(), resolver.Tenant{Namespace: "app"}, s)
	if err != nil {
		t.Fatalf("filling %q and %q: %v", s.Annotations, s.Data, err)
	}
	data := texts{}
	for name, value := range filled.Data {
		data[name] = string(value)
	}
	return data
}

func fillManifest(t tester, text string) texts {
	t.Helper()
	s := &corev1.Secret{Data: map[string][]byte{}}
	if err := read(t, text).Decode(s); err != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	for key, value := range s.StringData {
		s.Data[key] = []byte(value)
	}
	return filled(t, s)
}

// A conversion is a Secret, and the data that the other tool gives it.
type conversion struct {
	name, manifest string
	options        inline.Options
	want           texts
	// caution is part of the one finding that comes with the output, if any does.
	caution string
}

func expectConversions(t *testing.T, cases []conversion) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			out, result := convert(t, c.manifest, c.options)
			if out == "" || len(result.Findings) != min(1, len(c.caution)) || !strings.Contains(fmt.Sprint(result.Findings), c.caution) {
				t.Fatalf("got the findings %v, want %q with output; got:\n%s", result.Findings, c.caution, out)
			}
			if strings.Contains(out, "avp.kubernetes.io") || strings.Contains(out, "banzaicloud") {
				t.Errorf("the other tool's annotations remain:\n%s", out)
			}
			expectLintFree(t, out)
			if got := fillManifest(t, out); !maps.Equal(got, c.want) {
				t.Errorf("got %q, want %q from:\n%s", got, c.want, out)
			}
		})
	}
}

// A refusal is an object with one part that has no exact form.
type refusal struct {
	manifest string
	options  inline.Options
	line     int
	says     string
}

func expectRefusals(t *testing.T, cases []refusal) {
	t.Helper()
	for _, c := range cases {
		out, result := convert(t, c.manifest, c.options)
		if out != "" || len(result.Sources) > 0 || len(result.Findings) != 1 || result.Findings[0].File != manifest.Stdin ||
			result.Findings[0].Line != c.line || !strings.Contains(result.Findings[0].Message, c.says) {
			t.Errorf("got %v, want only a finding on line %d with %q, for:\n%s%s", result.Findings, c.line, c.says, c.manifest, out)
		}
	}
}

func expectOutput(t *testing.T, text, want string) inline.Result {
	t.Helper()
	out, result := convert(t, text, inline.Options{})
	if out != want || len(result.Findings) > 0 {
		t.Fatalf("got the findings %v and:\n%s\nwant:\n%s", result.Findings, out, want)
	}
	expectLintFree(t, out)
	return result
}
