package e2e

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// stateUnderLostKey passes for the state of a Secret whose references, by key, have been filled.
func (f *fixture) stateUnderLostKey(name string, references fields) string {
	digest := sha256.New()
	fmt.Fprint(digest, "0:0:0:")
	for _, key := range slices.Sorted(maps.Keys(references)) {
		text := f.expand(references[key])
		fmt.Fprintf(digest, "%d:%s%d:%s", len(key), key, len(text), text)
	}
	return fmt.Sprintf(`{"v":1,"namespace":%q,"name":%q,"hashKey":"lost","references":"%x"}`, f.ns, name, digest.Sum(nil)[:8])
}

func TestNoStoreIsReadForATerminatingSecret(t *testing.T) {
	f := capped(t)
	f.putVault("root", fields{"password": value("root")})
	f.putVault("db", fields{"password": value("one")})
	user := f.userWhoMayOnly("patch", "secrets")
	f.create(f.secret("held", nil))
	user.mustPatch("held", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	f.deleteSecret("held")

	// This changes no data, so the API server does not call keyfill.
	const root = "vault:secret/$NS/root#password"
	user.mustPatch("held", fmt.Sprintf(`{"metadata":{"annotations":{"data.keyfill.io/root":%q,%q:%q}}}`,
		root, stateAnnotation, f.stateUnderLostKey("held", fields{"root": root})))
	_, err := user.patchSecret("held", `{"metadata":{"annotations":{"keyfill.io/force-refresh":"1"}},"stringData":{"other":"x"}}`)
	f.expectRefusal(err, "is being deleted")

	f.create(f.secret("db", annotations{"data.keyfill.io/password": dbPassword}))
	f.awaitRefreshes("db")
	if reads := f.vaultReads("root"); reads != 0 {
		t.Errorf("the store was read %d times", reads)
	}
	f.must(hasData(f.getSecret("held"), nil))
	user.mustPatch("held", `{"metadata":{"finalizers":null}}`)
	f.expectNoSecret("held")
}

// manyAliases returns 200 KiB of keyfill.io/data, and the references that it stands for.
func manyAliases() (string, fields) {
	anchor := strings.Repeat("<vault:#>", 50)
	references := fields{"a": anchor}
	var text strings.Builder
	fmt.Fprintf(&text, "a: &a '%s'\n", anchor)
	for i := range 15_000 {
		fmt.Fprintf(&text, "key%d: *a\n", i)
		references[fmt.Sprint("key", i)] = anchor
	}
	return text.String(), references
}

func TestManyAliasesGetAShortRefusal(t *testing.T) {
	f := capped(t)
	text, references := manyAliases()
	for _, with := range []annotations{
		{"keyfill.io/data": text},
		{"keyfill.io/data": text, stateAnnotation: f.stateUnderLostKey("aliases", references)},
	} {
		for _, create := range []func(*corev1.Secret) (*corev1.Secret, error){f.createAsDryRun, f.tryCreate} {
			_, err := create(f.secret("aliases", with))
			f.expectRefusal(err, "keyfill.io/data", "over the limit of 1,000 references")
			if len(err.Error()) > 500 {
				t.Errorf("the refusal has %d bytes", len(err.Error()))
			}
		}
	}
	f.expectNoSecret("aliases")

	f.awaitLog("$NS/aliases", "over the limit")
	log, err := os.ReadFile(stack.Keyfill.LogFile)
	f.must(err)
	logged := 0
	for line := range strings.Lines(string(log)) {
		if strings.Contains(line, f.ns) {
			logged += len(line)
		}
	}
	if logged > 8<<10 {
		t.Errorf("four refusals logged %d bytes", logged)
	}
}

func TestLeaderReportsManyAliasesThatWereStored(t *testing.T) {
	useCappedBinary(t)
	f := newFixture(t, nil)
	text, references := manyAliases()
	f.create(f.secret("aliases", annotations{"keyfill.io/data": text, stateAnnotation: f.stateUnderLostKey("aliases", references)}))
	f.optIn()
	f.awaitFault("aliases", "over the limit of 1,000 references")

	f.putVault("db", fields{"password": value("one")})
	repaired := f.mustPatch("aliases", annotating("keyfill.io/data", "password: "+dbPassword))
	f.must(hasData(repaired, fields{"password": value("one")}))
}

func TestOwnAnnotationsNeverMakeAnObjectInvalid(t *testing.T) {
	f := capped(t)
	f.putVault("db", fields{"password": value("one")})
	full := func(with annotations) annotations {
		room := 256<<10 - len("padding")
		for name, text := range with {
			room -= len(name) + len(f.expand(text))
		}
		with["padding"] = strings.Repeat("x", room)
		return with
	}
	_, err := f.tryCreate(f.secret("full", full(annotations{"data.keyfill.io/password": dbPassword})))
	f.expectRefusal(err, "over the limit of 256 KiB of annotations")

	f.create(f.secret("db", annotations{"data.keyfill.io/password": dbPassword}))
	f.eventually(func() error {
		pod, err := f.tryPod(nil, podUsing("db"), "All")
		if err == nil && pod.Annotations[revisionAnnotation] == "" {
			return fmt.Errorf("a Pod with room has the annotations %q", pod.Annotations)
		}
		return err
	})
	for _, with := range []annotations{{}, {passwordVariable: dbPassword}} {
		_, err = f.tryPod(full(with), podUsing("db"))
		f.must(err)
		f.expectWarning("not stamped", "256 KiB")
	}
}
