package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/keyfill/keyfill/hack/cluster"
)

// Neither is the default, so that doctor has to find them.
const (
	release   = "prod"
	fullName  = "prod-keyfill"
	installed = "platform"
)

// A patient is an API server of its own, for faults that the end-to-end suite's keyfill would
// repair or cannot have. No keyfill answers in it.
type patient struct {
	t     *testing.T
	kube  *cluster.Kubernetes
	chart string

	// These are for the next examination.
	config  *rest.Config
	options Options
}

func newPatient(t *testing.T) *patient {
	t.Helper()
	cluster.SkipIfShort(t)
	p := &patient{t: t, chart: t.TempDir(), options: Options{HomeNamespace: "default"}}
	// A copy, because go test's cache does not know of files that only helm opens.
	p.must(os.CopyFS(p.chart, os.DirFS("../../../../manifests/chart")))
	var err error
	p.kube, err = cluster.StartKubernetes(t.Context(), t.TempDir(), cluster.KubernetesOptions{})
	p.must(err)
	t.Cleanup(p.kube.Stop)
	p.config = p.kube.Config
	return p
}

func (p *patient) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// applyChart leaves no Helm release, as Argo CD does not.
func (p *patient) applyChart(name string, values ...string) {
	p.t.Helper()
	args := []string{"template", name, p.chart, "--namespace", installed}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	rendered, err := p.kube.Helm(p.t.Context(), "", args...)
	p.must(err)
	p.apply(rendered.Stdout)
}

func (p *patient) apply(manifest string) {
	p.t.Helper()
	_, err := p.kube.Kubectl(p.t.Context(), manifest, "apply", "--server-side", "--force-conflicts", "--filename", "-")
	p.must(err)
}

func (p *patient) kubectl(args ...string) {
	p.t.Helper()
	_, err := p.kube.Kubectl(p.t.Context(), "", append([]string{"--namespace", installed}, args...)...)
	p.must(err)
}

// shows waits until one result of the check has the status and holds all the parts.
func (p *patient) shows(check Check, status Status, parts ...string) {
	p.t.Helper()
	var lines []string
	if wait.PollUntilContextTimeout(p.t.Context(), 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		report, err := Examine(p.t.Context(), p.config, p.options)
		p.must(err)
		lines = nil
		found := false
		for _, r := range report.Results {
			line := fmt.Sprintf("%s %s %s: %s fix: %s", r.Status, r.Check, r.Subject, r.Message, r.Fix)
			if lines = append(lines, line); r.Status == Finding && r.Fix == "" {
				p.t.Fatalf("a finding has no fix: %s", line)
			}
			lacks := func(part string) bool { return !strings.Contains(line, part) }
			found = found || r.Check == check && r.Status == status && !slices.ContainsFunc(parts, lacks)
		}
		return found, nil
	}) != nil {
		p.t.Fatalf("want %s %s with %q, got:\n%s", status, check, parts, strings.Join(lines, "\n"))
	}
}
