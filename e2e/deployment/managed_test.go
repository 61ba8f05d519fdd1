package deployment_test

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	reviewv1 "k8s.io/api/admission/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/retry"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/keyfill/keyfill/hack/cluster"
)

// guardFlowSchemas imitates EKS and GKE. A FlowSchema may not name a level that the cluster depends on,
// nor one that does not exist yet, and there are 30 shares to spare.
func (in installation) guardFlowSchemas() {
	t, levels := in.t, in.kube.Client.FlowcontrolV1().PriorityLevelConfigurations()
	t.Helper()
	objection := func(r *http.Request, level string) error {
		if slices.Contains([]string{"exempt", "system", "node-high", "leader-election", "workload-high"}, level) {
			return errors.New("the level is critical to the cluster")
		}
		added, err := levels.List(r.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name"})
		if err != nil {
			return err
		}
		var shares int32
		for _, level := range added.Items {
			if shares += *level.Spec.Limited.NominalConcurrencyShares; shares > 30 {
				return errors.New("there are not enough shares")
			}
		}
		_, err = levels.Get(r.Context(), level, metav1.GetOptions{})
		return err
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review reviewv1.AdmissionReview
		var schema flowcontrolv1.FlowSchema
		err := json.NewDecoder(r.Body).Decode(&review)
		if err == nil {
			_ = json.Unmarshal(review.Request.Object.Raw, &schema) // no level is refused too
			err = objection(r, schema.Spec.PriorityLevelConfiguration.Name)
			review.Response = &reviewv1.AdmissionResponse{UID: review.Request.UID, Allowed: err == nil, Result: &metav1.Status{Message: fmt.Sprint(err)}}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}))
	t.Cleanup(server.Close)
	_, err := in.kube.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "guardrail"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "guardrail.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig:    admissionv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			MatchConditions: []admissionv1.MatchCondition{{Name: "users", Expression: "request.userInfo.username != 'system:apiserver'"}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{flowcontrolv1.GroupName}, APIVersions: []string{"*"}, Resources: []string{"flowschemas"}},
			}},
		}},
	}, metav1.CreateOptions{})
	must(t, err)
	for level, want := range map[string]string{"exempt": "critical", "none": "not found"} {
		eventually(t, "the guardrail", func() error {
			_, err := in.kube.Client.FlowcontrolV1().FlowSchemas().Create(t.Context(), &flowcontrolv1.FlowSchema{
				ObjectMeta: metav1.ObjectMeta{Name: "probe"},
				Spec:       flowcontrolv1.FlowSchemaSpec{PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: level}},
			}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if err == nil || !strings.Contains(err.Error(), want) {
				return errors.Join(fmt.Errorf("the level %s is not refused", level), err)
			}
			return nil
		})
	}
}

func TestInstallsUnderTheGuardrailsOfEKSAndGKE(t *testing.T) {
	t.Parallel()
	in := newInstallation(t, cluster.KubernetesOptions{})
	in.guardFlowSchemas()
	in.helm("install", name, "../../manifests/chart", "--create-namespace")
	in.helm("uninstall", name)
	in.kubectl("", "apply", "--server-side", "--kustomize", documentedKustomization(t, "sortOptions: {order: fifo}"))
}

// enforceAdmissions imitates AKS, which adds two terms to each entry's namespaceSelector and so comes to own it.
func (in installation) enforceAdmissions() {
	in.t.Helper()
	configs := in.kube.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	must(in.t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		config, err := configs.Get(in.t.Context(), name, metav1.GetOptions{})
		if err != nil || config.Annotations["admissions.enforcer/disabled"] == "true" {
			return err
		}
		for _, entry := range config.Webhooks {
			entry.NamespaceSelector.MatchExpressions = append(entry.NamespaceSelector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: "control-plane", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"true"}},
				metav1.LabelSelectorRequirement{Key: "kubernetes.azure.com/managedby", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"aks"}})
		}
		_, err = configs.Update(in.t.Context(), config, metav1.UpdateOptions{FieldManager: "admissionsenforcer"})
		return err
	}))
}

func TestUpgradesUnderTheEnforcerOfAKS(t *testing.T) {
	t.Parallel()
	ctx, in := t.Context(), newInstallation(t, cluster.KubernetesOptions{})
	must(t, in.kube.CreateNamespace(ctx, "operator", map[string]string{"keyfill.io/enabled": "true", "control-plane": "true"}))

	// The last release's entries are taken over, which doctor reports and one forced upgrade undoes.
	keyfill, err := in.kube.InstallKeyfill(ctx, cluster.KeyfillOptions{Binary: built(t).Binary, Chart: lastRelease(t).Chart, Config: sharedStore})
	must(t, err)
	in.enforceAdmissions()
	report, _ := exec.CommandContext(ctx, built(t).Binary, "doctor", "--kubeconfig", in.kube.Kubeconfig).CombinedOutput() // a finding is status 1
	if !regexp.MustCompile(`stored unfilled: operator\s+fix: .*--force-conflicts`).Match(report) {
		t.Errorf("doctor does not report the namespace that is left out:\n%s", report)
	}
	must(t, keyfill.Upgrade(ctx, "", "--force-conflicts"))
	in.start(keyfill)

	in.enforceAdmissions()
	must(t, keyfill.Upgrade(ctx, "", "--set", "logLevel=debug"))
	eventually(t, "a fill in the namespace that AKS would leave out", func() error { return in.fills(ctx, "operator") })
}

// Argo CD's default diff merges the manifest into the live object. If that changes it, it is OutOfSync for ever.
func TestEveryObjectReadsBackAsItWasWritten(t *testing.T) {
	t.Parallel()
	in := newInstallation(t, cluster.KubernetesOptions{})
	kinds := runtime.NewScheme()
	must(t, errors.Join(scheme.AddToScheme(kinds), registrationv1.AddToScheme(kinds)))
	for _, values := range []string{
		"replicas=2",
		"webhook.callers=any,certs.mode=cert-manager,flowSchema.priorityLevel=exempt,serviceAccountTokens.aws=sts,config.stores.a.serviceAccount=reader," +
			"networkPolicy.enabled=true,networkPolicy.webhookFrom[0].ipBlock.cidr=192.0.2.0/28",
	} {
		in.helm("upgrade", "--install", name, "../../manifests/chart", "--create-namespace", "--set", values)
		manifest := in.helm("get", "manifest", name)
		var live struct{ Items []json.RawMessage }
		must(t, json.Unmarshal([]byte(in.kubectl(manifest, "get", "--filename", "-", "--output", "json")), &live))
		rendered := json.NewDecoder(strings.NewReader(in.kubectl(manifest, "create", "--dry-run=client", "--validate=false", "--filename", "-", "--output", "json")))
		for _, stored := range live.Items {
			var written json.RawMessage
			var header metav1.PartialObjectMetadata
			must(t, errors.Join(rendered.Decode(&written), json.Unmarshal(stored, &header)))
			kind, err := kinds.New(header.GroupVersionKind())
			must(t, err)
			merged, mergeErr := strategicpatch.StrategicMergePatch(stored, written, kind)
			unchanged, err := strategicpatch.StrategicMergePatch(stored, []byte("{}"), kind)
			must(t, errors.Join(mergeErr, err))
			equal(t, header.Kind+" "+header.Name, string(merged), string(unchanged))
		}
		if len(live.Items) == 0 || rendered.More() {
			t.Errorf("only %d objects were compared", len(live.Items))
		}
	}
}
