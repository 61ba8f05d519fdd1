package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/testr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	aggregator "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset"

	"github.com/keyfill/keyfill/internal/metrics"
	"github.com/keyfill/keyfill/webhook/certs"
)

// No namespace opts in until the entries point at this test's own listener, so nothing else is called.
func TestAnInstallationFromItsFirstApply(t *testing.T) {
	p := newPatient(t)
	p.shows(entries, Finding, "keyfill is not installed")
	p.must(p.kube.CreateNamespace(t.Context(), installed, nil))
	p.applyChart(release, "certs.mode=cert-manager")
	p.shows(policies, OK)
	p.shows(entries, Finding, "no CA in the caBundle")
	p.shows(admission, NotChecked, "no namespace has opted in")

	// Each leaves the installation to the next.
	for _, step := range []struct {
		name string
		run  func(*patient)
	}{
		{"callers", followCallers}, {"Service", followTheService}, {"cert-manager", followCertManager}, {"permissions", followPermissions},
		{"Secrets", followSecrets}, {"drift", followDrift}, {"Lease", followTheLease}, {"blocked path", followABlockedPath},
	} {
		if !t.Run(step.name, func(t *testing.T) { own := *p; own.t = t; step.run(&own) }) {
			return
		}
	}
}

func followTheService(p *patient) {
	p.shows(service, Finding, "Service platform/prod-keyfill has no ready endpoint: the Deployment has no Pod")
	pods := p.kube.Client.CoreV1().Pods(installed)
	pod, err := pods.Create(p.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "one", Labels: map[string]string{nameLabel: "keyfill"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "keyfill", Image: "keyfill"}}},
	}, metav1.CreateOptions{})
	p.must(err)
	for reason, says := range map[string]string{"ImagePullBackOff": "image.repository", "CrashLoopBackOff": "logs --previous one"} {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "keyfill", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}
		pod, err = pods.UpdateStatus(p.t.Context(), pod, metav1.UpdateOptions{})
		p.must(err)
		p.shows(service, Finding, says)
	}
	p.kubectl("scale", "--replicas=0", "deployment", fullName)
	p.shows(service, Finding, "0 replicas")
	p.apply(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
  metadata: {name: slice, namespace: platform, labels: {kubernetes.io/service-name: prod-keyfill}},
  endpoints: [{addresses: [192.0.2.1], conditions: {ready: true}}, {addresses: [192.0.2.2], conditions: {ready: false}}]}`)
	p.shows(service, OK, "has 1 ready endpoint")
}

// followCertManager uses the real CRDs and keyfill's own keeper, and plays cert-manager's part.
func followCertManager(p *patient) {
	p.shows(certificate, Finding, "CRDs are not installed fix: install cert-manager")
	module, err := exec.CommandContext(p.t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/cert-manager/cert-manager").Output()
	p.must(err)
	for _, kind := range []string{"certificates", "issuers"} {
		p.kubectl("create", "--filename", filepath.Join(strings.TrimSpace(string(module)), "deploy", "crds", "cert-manager.io_"+kind+".yaml"))
	}
	p.shows(certificate, Finding, "there is no Certificate platform/prod-keyfill")

	keeper, err := certs.NewCertManager(certs.Options{
		Client: p.kube.Client, Aggregator: aggregator.NewForConfigOrDie(p.kube.Config), Namespace: installed, Name: fullName, Log: testr.New(p.t),
	}, p.kube.Config, certs.IssuerRef{})
	p.must(err)
	ctx, stop := context.WithCancel(p.t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() {
		if err := keeper.Start(ctx); err != nil {
			p.t.Error(err)
		}
	})
	p.shows(certificate, Finding, "has not looked at it yet", "fix: check that cert-manager is running")

	p.kubectl("patch", "certificate", fullName, "--subresource=status", "--type=merge", "--patch", `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
	p.shows(certificate, Finding, "there is no Secret prod-keyfill-cert-manager")
	chain, key, err := cert.GenerateSelfSignedCertKey("prod-keyfill.platform.svc", nil, nil)
	p.must(err)
	_, err = p.kube.Client.CoreV1().Secrets(installed).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: fullName + "-cert-manager"},
		Data:       map[string][]byte{corev1.TLSCertKey: chain, corev1.TLSPrivateKeyKey: key},
	}, metav1.CreateOptions{})
	p.must(err)
	p.shows(certificate, OK, "issued by cert-manager")
	p.shows(entries, OK)
}

// The chart's own ServiceAccount may get the entries by name, and read neither policies nor Services.
func followPermissions(p *patient) {
	p.config = rest.AnonymousClientConfig(p.kube.Config)
	var err error
	p.config.BearerToken, err = p.kube.ServiceAccountToken(p.t.Context(), installed, fullName)
	p.must(err)
	p.shows(entries, NotChecked, "cannot list")
	p.options.Name = release
	p.shows(entries, OK)
	p.shows(policies, NotChecked, "cannot get")
	p.shows(service, NotChecked, "cannot get")
	p.shows(certificate, OK)
}

func followSecrets(p *patient) {
	quiet, err := connect(p.kube.Config, Options{}) // each create draws a warning
	p.must(err)
	const pageSize = 500 // no list asks for more at once
	for i := range pageSize + 1 {
		_, err := quiet.client.CoreV1().Secrets(installed).Create(p.t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("db-", i), Annotations: map[string]string{"keyfill.io/from": "vault:db"}},
		}, metav1.CreateOptions{})
		p.must(err)
	}
	p.shows(labelling, Finding, "keyfill's own namespace", fmt.Sprintf("and %d more fix: move them", pageSize+1-5))
}

func followDrift(p *patient) {
	p.kubectl("patch", "mutatingwebhookconfiguration", fullName, "--type=json", "--patch", `[
{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": {"key": "control-plane", "operator": "DoesNotExist"}}]`)
	p.shows(entries, OK) // as AKS leaves them
	p.kubectl("patch", "mutatingwebhookconfiguration", fullName, "--type=json", "--patch", `[
{"op": "replace", "path": "/webhooks/0/rules/0/operations", "value": ["CREATE"]},
{"op": "replace", "path": "/webhooks/0/timeoutSeconds", "value": 2},
{"op": "replace", "path": "/webhooks/0/clientConfig/service/port", "value": 8443},
{"op": "remove", "path": "/webhooks/0/matchConditions"},
{"op": "replace", "path": "/webhooks/1/objectSelector", "value": {"matchLabels": {"a": "b"}}},
{"op": "replace", "path": "/webhooks/2/clientConfig/service/path", "value": "/secrets"},
{"op": "remove", "path": "/webhooks/3/namespaceSelector/matchExpressions/1"}]`)
	p.shows(entries, Finding, secretsEntry, "leave out UPDATE of secrets", "timeoutSeconds is 2", "matchConditions")
	p.shows(entries, Finding, "pod-references.keyfill.io", "objectSelector", "but the first entry calls")
	p.shows(entries, Finding, "pods.keyfill.io", `the path "/secrets"`)
	p.shows(entries, Finding, "workloads.keyfill.io", "does not leave out keyfill's own namespace")
	p.kubectl("patch", "apiservice", "v1.admission.keyfill.io", "--type=merge", "--patch", `{"spec": {"service": {"port": 8443}}}`)
	p.shows(service, Finding, "lacks the port 8443")

	p.kubectl("patch", "validatingadmissionpolicybinding", fullName+"-keep-values", "--type=merge", "--patch", `{"spec": {"validationActions": ["Audit"]}}`)
	p.kubectl("delete", "validatingadmissionpolicy/"+fullName+"-not-enabled", "service/"+fullName)
	p.shows(policies, Finding, "with the action Deny")
	p.shows(policies, Finding, "there is no ValidatingAdmissionPolicy prod-keyfill-not-enabled")
	p.shows(service, Finding, "there is no Service")

	p.applyChart("second")
	p.shows(entries, Finding, "also installed as second-keyfill")
	if _, err := Examine(p.t.Context(), p.config, Options{Name: "third"}); !errors.Is(err, ErrNoSuch) || !strings.Contains(err.Error(), "prod-keyfill, second-keyfill") {
		p.t.Errorf("a mistyped name: got the error %v", err)
	}
	p.options.Name = release
	p.kubectl("delete", "mutatingwebhookconfigurations", fullName, "second-keyfill")
	p.shows(entries, Finding, "there is no MutatingWebhookConfiguration prod-keyfill")
}

func followTheLease(p *patient) {
	renew := func(at time.Time, reporter string) {
		p.apply(fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: pod_1, renewTime: %q},
  metadata: {name: prod-keyfill, namespace: platform, annotations: {%s: '{"holder": %q, "stores": {}}'}}}`,
			at.UTC().Format(metav1.RFC3339Micro), metrics.ReportAnnotation, reporter))
	}
	p.shows(leader, Finding, "no replica leads")
	renew(time.Now().Add(-time.Minute), "pod_1")
	p.shows(leader, Finding, "no replica leads")

	// A live leader, whose clock is an hour behind.
	leases := p.kube.Client.CoordinationV1().Leases(installed)
	ctx, stop := context.WithCancel(p.t.Context())
	var renewing wait.Group
	renewing.Start(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if lease, err := leases.Get(ctx, fullName, metav1.GetOptions{}); err == nil {
				lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Add(-time.Hour)))
				_, _ = leases.Update(ctx, lease, metav1.UpdateOptions{})
			}
		}, 100*time.Millisecond)
	})
	defer p.kubectl("delete", "lease", fullName)
	defer renewing.Wait()
	defer stop()
	p.shows(configuration, Finding, "no store is configured")
	renew(time.Now(), "an-earlier-leader")
	p.shows(stores, Unknown, "has not reported")
}

// followABlockedPath points the entries at a port that accepts connections and never answers.
func followABlockedPath(p *patient) {
	p.must(p.kube.CreateNamespace(p.t.Context(), "app", nil))
	p.apply(`{apiVersion: v1, kind: Secret, metadata: {name: early, namespace: app, annotations: {keyfill.io/from: "vault:db"}}}`)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	p.must(err)
	defer silent.Close()
	p.applyChart(release, "webhook.url=https://"+silent.Addr().String())
	p.shows(callers, Finding, "answers anyone", "webhook.clientCA")
	p.shows(certificate, Finding, "there is no Secret prod-keyfill-tls")   // mode self now, whatever cert-manager left
	p.shows(labelling, Finding, "platform: it is keyfill's own namespace") // known from the selector alone
	p.kubectl("label", "namespace", "app", "keyfill.io/enabled=true")
	p.shows(admission, Finding, "fix: let the API server reach")
	p.must(silent.Close())
	p.kubectl("delete", "mutatingwebhookconfiguration", fullName)
	p.shows(secrets, Finding, "app/early", "is not filled yet")
}

func TestAStoreIsJudgedOnlyByEvidence(t *testing.T) {
	read := func(answered bool, age time.Duration) *metrics.LastRead {
		return &metrics.LastRead{Answered: answered, AgeSeconds: int64(age.Seconds())}
	}
	for name, c := range map[string]struct {
		store metrics.StoreReport
		want  Status
	}{
		"never used":                     {metrics.StoreReport{}, Unknown},
		"before the first poll":          {metrics.StoreReport{Polled: true}, Unknown},
		"down since the start":           {metrics.StoreReport{Polled: true, Overdue: 1}, Finding},
		"down for some of its tenants":   {metrics.StoreReport{Polled: true, Overdue: 1, LastRead: read(true, 0)}, Finding},
		"polled daily":                   {metrics.StoreReport{Polled: true, LastRead: read(true, 20*time.Hour)}, OK},
		"the last poll failed":           {metrics.StoreReport{Polled: true, LastRead: read(false, time.Hour)}, Finding},
		"an admission has just failed":   {metrics.StoreReport{LastRead: read(false, time.Minute)}, Finding},
		"an admission failed long ago":   {metrics.StoreReport{LastRead: read(false, time.Hour)}, Unknown},
		"an admission was long ago fine": {metrics.StoreReport{LastRead: read(true, time.Hour)}, Unknown},
	} {
		if got := (installation{}).judgeStore(c.store); got.Status != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}
