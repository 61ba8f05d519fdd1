package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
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

// KeyfillOptions says how to install and run keyfill.
type KeyfillOptions struct {
	Binary   string   // from BuildKeyfill
	Chart    string   // empty for the checkout's
	Config   string   // the configuration file's YAML
	LogLevel string   // empty for keyfill's default
	Env      []string // such as Moto.Env
	HelmArgs []string // such as "--set", "name=value"
	// ByURL sets webhook.url, in place of the route through the APIService and the Service.
	// It is implied outside Linux, where no process can listen on a ClusterIP.
	ByURL bool
}

// Keyfill is one "keyfill serve" process, which runs outside the cluster as
// the chart's ServiceAccount. Its methods must not be called concurrently with
// Start, Stop or Kill.
type Keyfill struct {
	WebhookAddr, MetricsAddr, HealthAddr string // each on loopback

	ConfigFile string
	Kubeconfig string
	LogFile    string // kept across restarts

	// Binary is what the next Start runs.
	Binary string
	// Drain is the next Start's --drain. It is zero unless set, so that Stop is quick.
	Drain time.Duration

	kube    *Kubernetes
	opts    KeyfillOptions
	process *process
}

// InstallKeyfill installs the chart. It returns the process, not yet started, that listens where
// the API server will call.
func (k *Kubernetes) InstallKeyfill(ctx context.Context, opts KeyfillOptions) (*Keyfill, error) {
	kf, err := k.newKeyfill(opts)
	if err != nil {
		return nil, err
	}
	if err := kf.Upgrade(ctx, opts.Chart, opts.HelmArgs...); err != nil {
		return nil, err
	}
	return kf, kf.join(ctx)
}

// JoinKeyfill is InstallKeyfill for an installation that exists. Its Service's port must be one that this user may listen on.
func (k *Kubernetes) JoinKeyfill(ctx context.Context, opts KeyfillOptions) (*Keyfill, error) {
	kf, err := k.newKeyfill(opts)
	if err != nil {
		return nil, err
	}
	return kf, kf.join(ctx)
}

func (k *Kubernetes) newKeyfill(opts KeyfillOptions) (*Keyfill, error) {
	opts.ByURL = opts.ByURL || runtime.GOOS != "linux"
	kf := &Keyfill{Binary: opts.Binary, ConfigFile: k.path("keyfill.yaml"), LogFile: k.path("keyfill.log"), kube: k, opts: opts}
	return kf, errors.Join(kf.chooseAddresses(), kf.WriteConfig(opts.Config))
}

// Upgrade runs Helm with a chart, or with the checkout's if that is empty. It restarts no process.
// The chart keeps its defaults but for the configuration and the Service's port, as only root may listen on 443.
func (kf *Keyfill) Upgrade(ctx context.Context, chart string, helmArgs ...string) error {
	root, err := Root()
	if err != nil {
		return err
	}
	config, err := yaml.YAMLToJSONStrict([]byte(kf.opts.Config))
	if err != nil {
		return fmt.Errorf("keyfill's configuration: %w", err)
	}
	route := "service.port=" + portOf(kf.WebhookAddr)
	if kf.opts.ByURL {
		route = "webhook.url=https://" + kf.WebhookAddr
	}
	_, err = kf.kube.Helm(ctx, fmt.Sprintf(`{"config": %s}`, config), append([]string{
		"upgrade", "--install", KeyfillRelease, cmp.Or(chart, filepath.Join(root, "manifests", "chart")),
		"--namespace", KeyfillNamespace, "--create-namespace", "--set", route, "--values", "-",
	}, helmArgs...)...)
	return err
}

func (kf *Keyfill) join(ctx context.Context) (err error) {
	if !kf.opts.ByURL {
		if kf.WebhookAddr, err = kf.kube.ServiceAddress(ctx); err != nil {
			return err
		}
	}
	if kf.Kubeconfig, err = kf.kube.ServiceAccountKubeconfig(ctx, KeyfillNamespace, KeyfillRelease); err != nil {
		return err
	}
	if err := kf.kube.CreateNamespace(ctx, probeNamespace, OptedIn()); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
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
// configuration and its own ports and log. Only a Balancer leads to it.
func (kf *Keyfill) Replica() (*Keyfill, error) {
	replica := &Keyfill{Binary: kf.Binary, ConfigFile: kf.ConfigFile, Kubeconfig: kf.Kubeconfig, kube: kf.kube, opts: kf.opts}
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
	if err := kf.StartReady(ctx); err != nil {
		return err
	}
	return kf.process.await(ctx, kf.kube.CallsKeyfill)
}

// StartReady runs keyfill with the installed Deployment's arguments, and waits only until it is a ready endpoint.
func (kf *Keyfill) StartReady(ctx context.Context) error {
	if kf.process != nil {
		return errors.New("keyfill is already started")
	}
	deployment, err := kf.kube.Client.AppsV1().Deployments(KeyfillNamespace).Get(ctx, KeyfillRelease, metav1.GetOptions{})
	if err != nil {
		return err
	}
	// Of a repeated flag, the last counts.
	args := slices.Concat(deployment.Spec.Template.Spec.Containers[0].Args, []string{
		"--config", kf.ConfigFile,
		"--kubeconfig", kf.Kubeconfig,
		"--webhook-addr", kf.WebhookAddr,
		"--metrics-addr", kf.MetricsAddr,
		"--health-addr", kf.HealthAddr,
		"--drain", kf.Drain.String(),
	})
	if kf.opts.LogLevel != "" {
		args = append(args, "--log-level", kf.opts.LogLevel)
	}
	env := append([]string{fmt.Sprint("GOMEMLIMIT=", memoryLimit)}, kf.opts.Env...)
	p, err := startProcess(kf.LogFile, env, kf.Binary, args...)
	if err != nil {
		return err
	}
	if !hasRaceDetector(kf.Binary) {
		go p.killAbove(memoryLimit)
	}
	if err := p.await(ctx, answersOK("http://"+kf.HealthAddr+"/readyz")); err != nil {
		return err
	}
	kf.process = p
	return kf.kube.SetReady(ctx, kf.HealthAddr, true)
}

// leaveService ignores an error, as the API server may be down on purpose.
func (kf *Keyfill) leaveService() {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	_ = kf.kube.SetReady(ctx, kf.HealthAddr, false)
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
	kf.leaveService()
	return kf.process.terminate()
}

// Kill sends SIGKILL and waits.
func (kf *Keyfill) Kill() {
	kf.process.kill()
	kf.process = nil
	kf.leaveService()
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
