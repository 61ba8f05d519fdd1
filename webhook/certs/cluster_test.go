package certs

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/testr"
	reviewv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keyfill/keyfill/hack/cluster"
)

var kube *cluster.Kubernetes

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		log.Fatal(err)
	}
}

func run(m *testing.M) error {
	if cluster.Short() {
		m.Run()
		return nil
	}
	dir, err := os.MkdirTemp("", "keyfill-certs-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if kube, err = cluster.StartKubernetes(context.Background(), dir, cluster.KubernetesOptions{}); err != nil {
		return err
	}
	defer kube.Stop()
	if err := kube.CreateNamespace(context.Background(), "app", cluster.OptedIn()); err != nil {
		return err
	}
	m.Run()
	return nil
}

// A release is the real chart, whose entries point at a listener that stands in for the Service:
// each admission makes a new connection to any ready Keeper. Only one is installed at a time.
type release struct {
	t           *testing.T
	name        string // of its namespace too
	chart, port string
	schedule    schedule
	stops       map[*Keeper]func()

	mu      sync.Mutex // guards keepers
	keepers []*Keeper
}

func install(t *testing.T) *release {
	t.Helper()
	cluster.SkipIfShort(t)
	r := &release{t: t, name: fmt.Sprint("keyfill-", rand.Uint32()), chart: t.TempDir(), schedule: defaultSchedule, stops: map[*Keeper]func(){}}
	r.schedule.checkEvery = time.Hour // so that a repair must come from a watch
	// A copy, because go test's cache does not know of files that only helm opens.
	must(t, os.CopyFS(r.chart, os.DirFS("../../manifests/chart")))

	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{GetCertificate: r.anyCertificate, MinVersion: tls.VersionTLS13})
	must(t, err)
	r.port = fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
	server := &http.Server{Handler: http.HandlerFunc(r.refuse), ReadHeaderTimeout: time.Minute}
	server.SetKeepAlivesEnabled(false)
	go func() { _ = server.Serve(listener) }()

	r.upgrade("127.0.0.1")
	t.Cleanup(func() {
		must(t, kube.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Delete(context.Background(), r.name, metav1.DeleteOptions{}))
		must(t, server.Close())
	})
	return r
}

func (r *release) upgrade(host string, args ...string) {
	r.t.Helper()
	_, err := kube.Helm(r.t.Context(), "", append([]string{
		"upgrade", "--install", r.name, r.chart, "--namespace", r.name, "--create-namespace",
		"--set", "webhook.url=https://" + net.JoinHostPort(host, r.port),
	}, args...)...)
	must(r.t, err)
}

func (r *release) kubectl(args ...string) string {
	r.t.Helper()
	out, err := kube.Kubectl(r.t.Context(), "", append([]string{"--namespace", r.name}, args...)...)
	must(r.t, err)
	return out.Stdout
}

// start runs Keepers of mode self.
func (r *release) start(count int) []*Keeper {
	r.t.Helper()
	return r.startWith(count, func(opts Options, _ *rest.Config) *Keeper { return NewSelf(opts) })
}

// startWith runs Keepers all at once, as the chart's ServiceAccount, until stop or the end of the test.
func (r *release) startWith(count int, newKeeper func(Options, *rest.Config) *Keeper) []*Keeper {
	r.t.Helper()
	config := rest.AnonymousClientConfig(kube.Config)
	var err error
	config.BearerToken, err = kube.ServiceAccountToken(r.t.Context(), r.name, r.name)
	must(r.t, err)
	keepers := make([]*Keeper, count)
	for i := range keepers {
		k := newKeeper(Options{Client: kubernetes.NewForConfigOrDie(config), Namespace: r.name, Name: r.name, Log: testr.New(r.t)}, config)
		k.schedule, keepers[i] = r.schedule, k
		ctx, cancel := context.WithCancel(r.t.Context())
		var running sync.WaitGroup
		running.Go(func() {
			if err := k.Start(ctx); err != nil {
				r.t.Error(err)
			}
		})
		r.stops[k] = func() { cancel(); running.Wait() }
		r.t.Cleanup(r.stops[k])
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keepers = append(r.keepers, keepers...)
	return keepers
}

func (r *release) stop(keepers []*Keeper) {
	r.mu.Lock()
	r.keepers = slices.DeleteFunc(r.keepers, func(k *Keeper) bool { return slices.Contains(keepers, k) })
	r.mu.Unlock()
	for _, k := range keepers {
		r.stops[k]()
	}
}

func (r *release) anyCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, i := range rand.Perm(len(r.keepers)) {
		if r.keepers[i].Ready() == nil {
			return r.keepers[i].GetCertificate(hello)
		}
	}
	return nil, errors.New("no replica is ready")
}

func (r *release) refuse(w http.ResponseWriter, req *http.Request) {
	var review reviewv1.AdmissionReview
	if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Response = &reviewv1.AdmissionResponse{UID: review.Request.UID, Result: &metav1.Status{Message: "reached " + r.name}}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

// reachable returns nil if the API server completes a call to the webhook.
func (r *release) reachable() error {
	probe := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "probe", Annotations: map[string]string{"keyfill.io/from": "aws:x"}}}
	_, err := kube.Client.CoreV1().Secrets("app").Create(context.Background(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil {
		return errors.New("the webhook was not called")
	}
	if strings.Contains(err.Error(), "reached "+r.name) {
		return nil
	}
	return err
}

// withoutAFailedAdmission makes admissions for as long as do runs.
func (r *release) withoutAFailedAdmission(do func()) {
	r.t.Helper()
	ctx, stop := context.WithCancel(r.t.Context())
	var load wait.Group
	defer load.Wait()
	defer stop()
	load.Start(func() {
		wait.UntilWithContext(ctx, func(context.Context) {
			if err := r.reachable(); err != nil {
				r.t.Errorf("an admission failed: %v", err)
			}
		}, 10*time.Millisecond)
	})
	do()
	must(r.t, r.reachable())
}

func (r *release) eventually(check func() error) {
	r.t.Helper()
	var last error
	if wait.PollUntilContextTimeout(r.t.Context(), 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	}) != nil {
		r.t.Fatal(last)
	}
}

func (r *release) stored() (*state, error) {
	secret, err := kube.Client.CoreV1().Secrets(r.name).Get(r.t.Context(), r.name+"-tls", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return parseState(secret.Data)
}

// settle waits until the Secret passes the check, and the entries, the Keepers and the API server agree with it.
func (r *release) settle(check func(*state) bool) (s *state) {
	r.t.Helper()
	r.eventually(func() (err error) {
		if s, err = r.stored(); err != nil {
			return err
		}
		if !check(s) {
			return errors.New("the Secret did not reach the expected state")
		}
		config, err := kube.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(r.t.Context(), r.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, entry := range config.Webhooks {
			if string(entry.ClientConfig.CABundle) != string(s.bundle().encode()) {
				return fmt.Errorf("entry %s has another bundle", entry.Name)
			}
		}
		for _, k := range r.keepers {
			if cert, err := k.GetCertificate(nil); err != nil {
				return err
			} else if !cert.Leaf.Equal(s.serving.Leaf) {
				return errors.New("a replica serves another certificate")
			}
		}
		return r.reachable()
	})
	return s
}

func (r *release) inspect(certManager bool) (time.Time, error) {
	config, err := kube.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(r.t.Context(), r.name, metav1.GetOptions{})
	must(r.t, err)
	return Inspect(r.t.Context(), kube.Client.CoreV1().Secrets(r.name), config, certManager)
}

func anyState(*state) bool { return true }
