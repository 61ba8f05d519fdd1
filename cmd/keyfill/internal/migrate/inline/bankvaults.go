package inline

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/keyfill/keyfill/cmd/keyfill/internal/manifest"
	"github.com/keyfill/keyfill/resolver/ref"
)

const (
	bankPrefix    = "vault.security.banzaicloud.io/"
	bankSkipLabel = "security.banzaicloud.io/mutate"
)

var (
	bankBraces = regexp.MustCompile(`\$\{(>>)?vault:[^}\n]*\}+`)
	bankWhole  = regexp.MustCompile(`^(>>)?vault:\S`)
	bankKeyed  = regexp.MustCompile(`^(\$\{)?(>>)?vault:/?[^/<\n][^<\n]*#`)

	// bankSettings say how to reach Vault, which a store's configuration does, or tune vault-env.
	bankSettings = []string{
		"vault-addr", "vault-role", "vault-path", "vault-auth-method", "vault-serviceaccount", "vault-namespace",
		"vault-tls-secret", "vault-skip-verify", "vault-client-timeout", "token-auth-mount", "registry-skip-verify",
		"transit-key-id", "transit-path", "transit-batch-size", "mutate", "mutate-configmap", "mutate-probes", "inline-mutation",
		"vault-ignore-missing-secrets", "vault-env-daemon", "vault-env-delay", "vault-env-passthrough",
		"vault-env-image", "vault-env-image-pull-policy", "enable-json-log", "log-level",
	}
)

// bankVaults is how its webhook reads one Secret or Pod.
type bankVaults struct {
	store               string
	skip, ignoreMissing bool
}

func readBankVaults(d manifest.Document, owner []string, o Options) bankVaults {
	metadata := find(d.Find(owner...), "metadata")
	annotations, store := find(metadata, "annotations"), "vault"
	if o.Store != "" && o.AVPType == avpVault { // otherwise it names the plugin's store, which is no Vault
		store = o.Store
	}
	return bankVaults{
		store:         scoped(store, textAt(annotations, bankPrefix+"vault-namespace")),
		skip:          textAt(annotations, bankPrefix+"mutate") == "skip" || textAt(metadata, "labels", bankSkipLabel) == "skip",
		ignoreMissing: isTrue(annotations, bankPrefix+"vault-ignore-missing-secrets"),
	}
}

func (b bankVaults) value(text string) (template, error) {
	if b.skip {
		return nil, nil
	}
	places := bankBraces.FindAllStringIndex(text, maxReferences+1)
	for _, place := range places {
		if strings.HasSuffix(text[:place[0]], "$") {
			return nil, errors.New(`"$${vault:" is Flux's escape, or else a dollar sign and a reference; convert the output of flux build, or write the template by hand`)
		}
		// Only a Go template owns more than one closing brace.
		if inside := text[place[0]+len("${") : place[1]]; !strings.Contains(inside, "${") {
			place[1] = place[0] + len("${") + strings.IndexByte(inside, '}') + 1
		}
	}
	if places == nil && bankWhole.MatchString(text) {
		places = [][]int{{0, len(text)}}
	}
	return split(text, places, b.reference)
}

// reference takes either form. keyfill's own parser tells it from text such as vault:8200, and
// names the forms that have no equivalent.
func (b bankVaults) reference(text string) (*reference, error) {
	parsed, err := ref.Syntax{Stores: []string{"vault"}}.Inline(text, ref.Dialect{BankVaults: true})
	if err != nil {
		return nil, withoutPosition(err)
	}
	refs := parsed.Refs()
	if len(refs) != 1 || parsed.Canonical() != refs[0].Canonical() || refs[0].Field == "" {
		if bankKeyed.MatchString(text) {
			return nil, errors.New("it starts as a reference but is not one; write vault:PATH#KEY on one line, with a literal path")
		}
		return nil, nil
	}
	r, err := referToVault(b.store, refs[0].Path, refs[0].Field, refs[0].Version)
	if _, modifiers, ok := strings.Cut(refs[0].Canonical(), " | "); ok && err == nil {
		r.modifiers = []string{modifiers} // added since keyfill began to fill it
	}
	return r, err
}

func (c *converter) dropBankVaultsAnnotations(owner []string) {
	if c.bank.skip {
		return
	}
	for _, e := range entries(c.annotations(owner)) {
		switch name, ok := strings.CutPrefix(e.name(), bankPrefix); {
		case !ok:
		case slices.Contains(bankSettings, name):
			c.remove(annotationsPath(owner), e.name())
		case name == "vault-env-from-path":
			c.refuse(e.key, "annotation %s: a Pod's references name each variable; put the paths in a Secret's keyfill.io/from, and use it with envFrom", e.name())
		default:
			c.refuse(e.key, "annotation %s: keyfill has no equivalent, and adds no sidecar; remove it, and use file.keyfill.io/NAME for any files that it gave", e.name())
		}
	}
	// On a workload's own metadata they never had an effect.
	if len(owner) > 0 {
		c.removeFunc(annotationsPath(nil), func(name string) bool { return strings.HasPrefix(name, bankPrefix) })
	}
}
