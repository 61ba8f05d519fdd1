package deployment_test

import (
	"crypto/sha256"
	"crypto/x509"
	"debug/elf"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	imagename "github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/keyfill/keyfill/hack/cluster"
)

const releaseVersion = "1.2.3-rc.1"

func execute(t *testing.T, stdin io.Reader, program string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Stdin = stdin
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// untar returns the folder that it unpacked into. An archive of "-" is stdin.
func untar(t *testing.T, archive string, stdin io.Reader) string {
	t.Helper()
	dir := t.TempDir()
	execute(t, stdin, "tar", "-xf", archive, "-C", dir)
	return dir
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return content
}

// buildDist builds for this machine alone, as each further platform compiles for minutes.
func buildDist(t *testing.T, tool string) (binary, chart string) {
	t.Helper()
	out := t.TempDir()
	execute(t, nil, tool, "-out", out, "-version", "v"+releaseVersion, "-platforms", runtime.GOOS+"/"+runtime.GOARCH, "dist")
	archive, chart := fmt.Sprintf("keyfill_%s_%s_%s.tar.gz", releaseVersion, runtime.GOOS, runtime.GOARCH), "keyfill-"+releaseVersion+".tgz"
	equal(t, "checksums.txt", string(read(t, out, "checksums.txt")),
		fmt.Sprintf("%x  %s\n%x  %s\n", sha256.Sum256(read(t, out, chart)), chart, sha256.Sum256(read(t, out, archive)), archive))
	return filepath.Join(untar(t, filepath.Join(out, archive), nil), "keyfill"), filepath.Join(out, chart)
}

// buildImage pushes to a registry of its own, pulls the image back and unpacks it.
func buildImage(t *testing.T, tool string) (binary string) {
	t.Helper()
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	out, repository := t.TempDir(), server.Listener.Addr().String()+"/team/keyfill"
	printed := execute(t, nil, tool, "-out", out, "-version", releaseVersion, "-platforms", "linux/"+runtime.GOARCH, "-push", repository, "image")

	tag, err := imagename.NewTag(repository + ":" + releaseVersion)
	must(t, err)
	pushed, err := remote.Get(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	must(t, err)
	if !strings.Contains(printed, tag.Name()+"@"+pushed.Digest.String()) {
		t.Errorf("the output lacks the digest %s:\n%s", pushed.Digest, printed)
	}
	saved, err := layout.ImageIndexFromPath(untar(t, filepath.Join(out, "keyfill_"+releaseVersion+"_image.tar"), nil))
	must(t, err)
	index, err := saved.ImageIndex(pushed.Digest)
	must(t, err)
	must(t, validate.Index(index))

	image, err := pushed.Image()
	must(t, err)
	config, err := image.ConfigFile()
	must(t, err)
	equal(t, "the image's user", config.Config.User, "65532:65532")
	files := mutate.Extract(image)
	defer files.Close()
	root := untar(t, "-", files)
	if !x509.NewCertPool().AppendCertsFromPEM(read(t, root, "etc/ssl/certs/ca-certificates.crt")) {
		t.Error("the image has no CA roots")
	}
	binary = filepath.Join(root, config.Config.Entrypoint[0])
	program, err := elf.Open(binary)
	must(t, err)
	defer program.Close()
	if program.Section(".interp") != nil {
		t.Error("the image's binary needs a dynamic loader")
	}
	return binary
}

const releaseApp = `
apiVersion: v1
kind: Secret
metadata: {name: db, annotations: {keyfill.io/from: "vault:secret/db"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec: {containers: [{name: app, image: example.com/app, envFrom: [{secretRef: {name: db}}]}]}
`

func TestEachWayToGetTheBinaryDoesTheMainJobOutsideTheCheckout(t *testing.T) {
	ctx, installed := t.Context(), t.TempDir()
	t.Setenv("GOBIN", installed)
	execute(t, nil, "go", "install", "../../cmd/keyfill", "../../hack/release")
	tool := filepath.Join(installed, "release")
	fromArchive, chart := buildDist(t, tool)
	binaries := map[string]string{"install": filepath.Join(installed, "keyfill"), "archive": fromArchive}
	if fromImage := buildImage(t, tool); runtime.GOOS == "linux" {
		binaries["image"] = fromImage
	}

	kube := startKubernetes(t)
	vault, err := cluster.StartVault(ctx, t.TempDir())
	must(t, err)
	t.Cleanup(vault.Stop)
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("token", []byte(vault.RootToken), 0o600))
	config := fmt.Sprintf(`{refresh: 1s, minRefresh: 1s, cacheTTL: 0s, stores: {vault: {
  vault: {address: %q, auth: {token: {file: token}}}, allow: [{namespaces: ["*"], paths: [secret/db]}]}}}`, vault.Address)

	for way, binary := range binaries {
		t.Run(way, func(t *testing.T) {
			if got := execute(t, nil, binary, "version"); strings.HasPrefix(got, "keyfill "+releaseVersion+" ") != (way != "install") {
				t.Errorf("keyfill version printed %s", got)
			}
			keyfill, err := kube.InstallKeyfill(ctx, cluster.KeyfillOptions{Binary: binary, Chart: chart, Config: config})
			must(t, err)
			equal(t, "the packaged chart's image", podTemplate(t, kube).Spec.Containers[0].Image, "keyfill:"+releaseVersion)
			must(t, keyfill.Start(ctx))
			defer func() { must(t, keyfill.Stop()) }()
			must(t, kube.CreateNamespace(ctx, way, cluster.OptedIn()))
			kubectl := func(stdin string, args ...string) string {
				out, err := kube.Kubectl(ctx, stdin, append(args, "--namespace", way)...)
				must(t, err)
				return out.Stdout
			}
			password := func() string {
				return kubectl("", "get", "secret/db", "-o", "go-template={{base64decode .data.password}}")
			}
			stamp := func() string {
				return kubectl("", "get", "deployment/app", "-o", `jsonpath={.spec.template.metadata.annotations.keyfill\.io/revision}`)
			}

			must(t, vault.Put(ctx, "db", map[string]string{"password": "one"}))
			kubectl(releaseApp, "apply", "-f", "-")
			equal(t, "the password", password(), "one")
			first := stamp()
			must(t, vault.Put(ctx, "db", map[string]string{"password": "two"}))
			eventually(t, "the rollout", func() error {
				if now := stamp(); first == "" || now == first {
					return fmt.Errorf("the stamp was %q and is %q", first, now)
				}
				return nil
			})
			equal(t, "the rotated password", password(), "two")
		})
	}
}
