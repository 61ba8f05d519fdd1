package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const (
	// KeyfillNamespace is where the chart is installed.
	KeyfillNamespace = "keyfill"
	// KeyfillRelease names the Helm release, and so keyfill's ServiceAccount.
	KeyfillRelease = "keyfill"

	probeNamespace = "keyfill-probe"
)

// OptedIn returns the labels of a namespace that keyfill serves.
func OptedIn() map[string]string { return map[string]string{"keyfill.io/enabled": "true"} }

// BuildKeyfill builds the checkout's keyfill into dir and returns its path.
func BuildKeyfill(ctx context.Context, dir string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	binary, err := filepath.Abs(filepath.Join(dir, "keyfill"))
	if err != nil {
		return "", err
	}
	build := exec.CommandContext(ctx, "go", "build", "-o", binary, "./cmd/keyfill")
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building keyfill: %w\n%s", err, out)
	}
	return binary, nil
}

// KeyfillOptions says how to install and run keyfill.
type KeyfillOptions struct {
	Binary   string   // from BuildKeyfill
	Chart    string   // empty for the checkout's
	Config   string   // the configuration file's YAML
	LogLevel string   // empty for keyfill's default
	Env      []string // such as Moto.Env
	HelmArgs []string // such as "--set", "name=value"
}

// Keyfill is one "keyfill serve" process, which runs outside the cluster as
// the chart's ServiceAccount. Its methods must not be called concurrently with
// Start, Stop or Kill.
type Keyfill struct {
	WebhookAddr, MetricsAddr, HealthAddr string // each 127.0.0.1:PORT

	ConfigFile string
	Kubeconfig string
	LogFile    string // kept across restarts

	// Drain is the next Start's --drain. It is zero unless set, so that Stop is quick.
	Drain time.Duration

	kube    *Kubernetes
	opts    KeyfillOptions
	process *process
}

// InstallKeyfill installs the chart, with its webhook entries pointing at a
// loopback port. It returns the process for that port, not yet started.
func (k *Kubernetes) InstallKeyfill(ctx context.Context, opts KeyfillOptions) (*Keyfill, error) {
	root, err := Root()
	if err != nil {
		return nil, err
	}
	kf := &Keyfill{ConfigFile: k.path("keyfill.yaml"), LogFile: k.path("keyfill.log"), kube: k, opts: opts}
	if err := kf.chooseAddresses(); err != nil {
		return nil, err
	}
	if err := kf.WriteConfig(opts.Config); err != nil {
		return nil, err
	}
	config, err := yaml.YAMLToJSONStrict([]byte(opts.Config))
	if err != nil {
		return nil, fmt.Errorf("keyfill's configuration: %w", err)
	}
	args := append([]string{
		"upgrade", "--install", KeyfillRelease, cmp.Or(opts.Chart, filepath.Join(root, "manifests", "chart")),
		"--namespace", KeyfillNamespace, "--create-namespace",
		"--set", "webhook.url=https://" + kf.WebhookAddr,
		"--values", "-",
	}, opts.HelmArgs...)
	if _, err := k.Helm(ctx, fmt.Sprintf(`{"config": %s}`, config), args...); err != nil {
		return nil, err
	}
	if kf.Kubeconfig, err = k.ServiceAccountKubeconfig(ctx, KeyfillNamespace, KeyfillRelease); err != nil {
		return nil, err
	}
	if err := k.CreateNamespace(ctx, probeNamespace, OptedIn()); err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	return kf, nil
}

func (kf *Keyfill) chooseAddresses() (err error) {
	for _, address := range []*string{&kf.WebhookAddr, &kf.MetricsAddr, &kf.HealthAddr} {
		if *address, err = FreeAddress(); err != nil {
			return err
		}
	}
	return nil
}

// Replica returns a second process, not yet started, with the same
// configuration and its own ports and log. The webhook entries do not point at it.
func (kf *Keyfill) Replica() (*Keyfill, error) {
	replica := &Keyfill{ConfigFile: kf.ConfigFile, Kubeconfig: kf.Kubeconfig, kube: kf.kube, opts: kf.opts}
	if err := replica.chooseAddresses(); err != nil {
		return nil, err
	}
	replica.LogFile = kf.kube.path("keyfill-" + portOf(replica.WebhookAddr) + ".log")
	return replica, nil
}

// WriteConfig replaces the configuration file in one step.
func (kf *Keyfill) WriteConfig(config string) error {
	next := kf.ConfigFile + ".next"
	if err := os.WriteFile(next, []byte(config), 0o600); err != nil {
		return err
	}
	return os.Rename(next, kf.ConfigFile)
}

// Start runs keyfill and waits until it is ready and the API server gets
// answers from its webhook. It can follow Stop or Kill.
func (kf *Keyfill) Start(ctx context.Context) error {
	if kf.process != nil {
		return errors.New("keyfill is already started")
	}
	args := []string{
		"serve",
		"--config", kf.ConfigFile,
		"--kubeconfig", kf.Kubeconfig,
		"--namespace", KeyfillNamespace,
		"--webhook-addr", kf.WebhookAddr,
		"--metrics-addr", kf.MetricsAddr,
		"--health-addr", kf.HealthAddr,
		"--drain", kf.Drain.String(),
	}
	if kf.opts.LogLevel != "" {
		args = append(args, "--log-level", kf.opts.LogLevel)
	}
	env := append([]string{fmt.Sprint("GOMEMLIMIT=", memoryLimit)}, kf.opts.Env...)
	p, err := startProcess(kf.LogFile, env, kf.opts.Binary, args...)
	if err != nil {
		return err
	}
	go p.killAbove(memoryLimit)
	if err := p.await(ctx, answersOK("http://"+kf.HealthAddr+"/readyz")); err != nil {
		return err
	}
	if err := p.await(ctx, kf.kube.CallsKeyfill); err != nil {
		return err
	}
	kf.process = p
	return nil
}

// CallsKeyfill returns nil if a dry run that keyfill must refuse is refused by
// it. The API server learns of webhook entries and their CA a moment late.
func (k *Kubernetes) CallsKeyfill(ctx context.Context) error {
	probe := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Name:        "probe",
		Annotations: map[string]string{"keyfill.io/from": "no-such-store:probe"},
	}}
	_, err := k.Client.CoreV1().Secrets(probeNamespace).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case err == nil:
		return errors.New("the API server admitted a Secret with an unknown store")
	case strings.Contains(err.Error(), "denied the request"):
		return nil
	}
	return err
}

// Stop sends SIGTERM and waits. It reports an exit that was not clean, also an
// earlier crash, and does nothing if keyfill is not started.
func (kf *Keyfill) Stop() error {
	if kf.process == nil {
		return nil
	}
	defer func() { kf.process = nil }()
	return kf.process.terminate()
}

// Kill sends SIGKILL and waits.
func (kf *Keyfill) Kill() {
	kf.process.kill()
	kf.process = nil
}

// PID returns the process's id, or 0 if it is not started.
func (kf *Keyfill) PID() int {
	if kf.process == nil {
		return 0
	}
	return kf.process.cmd.Process.Pid
}

// Metrics returns the metrics page, in Prometheus's text format.
func (kf *Keyfill) Metrics(ctx context.Context) (string, error) {
	page, err := get(ctx, "http://"+kf.MetricsAddr+"/metrics")
	return string(page), err
}
