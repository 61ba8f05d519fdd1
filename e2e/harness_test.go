package e2e

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keyfill/keyfill/hack/cluster"
)

// patience bounds every wait. It is long because a busy machine is no fault.
const patience = time.Minute

// A fixture is one test's namespace, and its folder in each store. Its methods
// fail the test on an error, unless they return one. In references, manifests
// and kubectl's arguments, $NS stands for the namespace.
type fixture struct {
	t      *testing.T
	ns     string
	client kubernetes.Interface // a cluster admin whose warnings are recorded
	warned *warningLog
	// literals holds, as keys, the manifests with a value in them that the test gave to kubectl.
	literals *sync.Map
}

// parallel starts a test that runs beside others, in a namespace that has opted in.
func parallel(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	return newFixture(t, cluster.OptedIn())
}

// serial starts a test that runs alone, and so may stop keyfill or a server.
func serial(t *testing.T) *fixture {
	t.Helper()
	return newFixture(t, cluster.OptedIn())
}

var (
	namespaceCount atomic.Int64
	notInAName     = regexp.MustCompile(`[^a-z0-9]+`)
)

// newFixture gives a test a namespace, or a further one, with the given labels.
func newFixture(t *testing.T, labels map[string]string) *fixture {
	t.Helper()
	cluster.SkipIfShort(t)
	name := notInAName.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	f := &fixture{t: t, ns: fmt.Sprintf("%.40s-%d", name, namespaceCount.Add(1)), warned: &warningLog{}, literals: &sync.Map{}}
	f.must(dependOnSources())
	f.must(switchBinary(t.Context()))

	config := rest.CopyConfig(stack.Kubernetes.Config)
	config.WarningHandler = f.warned
	client, err := kubernetes.NewForConfig(config)
	f.must(err)
	f.client = client

	f.must(stack.Kubernetes.CreateNamespace(t.Context(), f.ns, labels))
	t.Cleanup(func() {
		if found, err := f.searchNamespaceForLeaks(); err != nil || len(found) > 0 {
			t.Errorf("searching for leaks: found a value in %q, with the error %v", found, err)
		}
		if t.Failed() {
			t.Logf("namespace: %s", f.ns)
		}
		// Or keyfill would go on refreshing the Secrets of every finished test.
		if err := client.CoreV1().Namespaces().Delete(context.Background(), f.ns, metav1.DeleteOptions{}); err != nil {
			t.Errorf("deleting the namespace: %v", err)
		}
	})
	return f
}

// dependOnSources lists what the binary and the chart are made of. "go test"
// notes what a test lists, and does not reuse a cached result once that changes.
var dependOnSources = sync.OnceValue(func() error {
	for _, dir := range []string{"cmd", "internal", "manifests", "resolver", "webhook"} {
		err := filepath.WalkDir(filepath.Join("..", dir), func(_ string, _ fs.DirEntry, err error) error { return err })
		if err != nil {
			return err
		}
	}
	return nil
})

func (f *fixture) expand(text string) string { return strings.ReplaceAll(text, "$NS", f.ns) }

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// eventually waits until check returns nil, or fails the test with its last error.
func (f *fixture) eventually(check func() error) {
	f.t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			f.t.Fatalf("after %s: %v", patience, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// tryKubectl runs kubectl in the namespace, and records its warnings.
func (f *fixture) tryKubectl(stdin string, args ...string) (string, error) {
	expanded := []string{"--namespace", f.ns}
	for _, arg := range args {
		expanded = append(expanded, f.expand(arg))
	}
	if leaks(stdin) {
		f.literals.Store(f.expand(stdin), true)
	}
	out, err := stack.Kubernetes.Kubectl(f.t.Context(), f.expand(stdin), expanded...)
	for line := range strings.Lines(out.Stderr) {
		if warning, ok := strings.CutPrefix(strings.TrimSpace(line), "Warning: "); ok {
			f.warned.add(warning)
		}
	}
	return strings.TrimSpace(out.Stdout), err
}

func (f *fixture) kubectl(stdin string, args ...string) string {
	f.t.Helper()
	stdout, err := f.tryKubectl(stdin, args...)
	f.must(err)
	return stdout
}

func (f *fixture) apply(manifest string, flags ...string) string {
	f.t.Helper()
	return f.kubectl(manifest, append([]string{"apply", "-f", "-"}, flags...)...)
}

type warningLog struct {
	mu    sync.Mutex
	texts []string
}

func (w *warningLog) HandleWarningHeader(_ int, _, text string) { w.add(text) }

func (w *warningLog) add(text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.texts = append(w.texts, text)
}

// warnings returns the API server's warnings since the last call.
func (f *fixture) warnings() []string {
	f.t.Helper()
	f.warned.mu.Lock()
	defer f.warned.mu.Unlock()
	texts := f.warned.texts
	f.warned.texts = nil
	if slices.ContainsFunc(texts, leaks) {
		f.t.Errorf("a warning quotes a value: %q", texts)
	}
	return texts
}

// expectWarning checks that one of the new warnings holds all the parts.
func (f *fixture) expectWarning(parts ...string) {
	f.t.Helper()
	warnings := f.warnings()
	if !slices.ContainsFunc(warnings, func(text string) bool { return len(f.missing(text, parts)) == 0 }) {
		f.t.Errorf("no warning holds all of %q; got %q", parts, warnings)
	}
}

func (f *fixture) missing(text string, parts []string) []string {
	return slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return strings.Contains(text, f.expand(part)) })
}
