// Package certmanager runs cert-manager's own controllers inside a test.
package certmanager

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cert-manager/cert-manager/pkg/controller"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/approver" // registers itself
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/ca"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/selfsigned"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/issuing"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/keymanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/readiness"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/requestmanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/trigger"
	_ "github.com/cert-manager/cert-manager/pkg/controller/clusterissuers"
	_ "github.com/cert-manager/cert-manager/pkg/controller/issuers"
	_ "github.com/cert-manager/cert-manager/pkg/issuer/ca"
	_ "github.com/cert-manager/cert-manager/pkg/issuer/selfsigned"
	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"

	"github.com/keyfill/keyfill/hack/cluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// InstallCRDs applies the CRDs that ship in cert-manager's module, until the test ends.
func InstallCRDs(t *testing.T, kube *cluster.Kubernetes) {
	t.Helper()
	module, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/cert-manager/cert-manager").Output()
	must(t, err)
	crds := filepath.Join(strings.TrimSpace(string(module)), "deploy", "crds")
	_, err = kube.Kubectl(t.Context(), "", "create", "--filename", crds)
	must(t, err)
	t.Cleanup(func() {
		_, err := kube.Kubectl(context.Background(), "", "delete", "--filename", crds)
		must(t, err)
	})
	_, err = kube.Kubectl(t.Context(), "", "wait", "--for=condition=Established", "--filename", crds)
	must(t, err)
}

// Run runs the cert-manager controllers imported above, until the test ends.
func Run(t *testing.T, kube *cluster.Kubernetes) {
	t.Helper()
	// Not logr.Discard, which cert-manager takes for no logger at all.
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, _ string) {}, funcr.Options{}))
	opts := controller.ContextOptions{Kubeconfig: kube.Kubeconfig}
	opts.ClusterResourceNamespace = "default"
	opts.CertificateRequestMinimumBackoffDuration, opts.CertificateRequestMaximumBackoffDuration = time.Second, time.Second
	factory, err := controller.NewContextFactory(ctx, opts)
	must(t, err)
	shared, err := factory.Build()
	must(t, err)

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for name, build := range controller.Known() {
		c, err := build(factory)
		must(t, err)
		running.Go(func() {
			if err := c.Run(1, ctx); err != nil && ctx.Err() == nil {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
	shared.SharedInformerFactory.Start(ctx.Done())
	shared.KubeSharedInformerFactory.Start(ctx.Done())
}
