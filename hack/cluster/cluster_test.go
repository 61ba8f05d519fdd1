package cluster_test

import (
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"

	"github.com/keyfill/keyfill/hack/cluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestVaultKeepsSecretsAcrossASeal(t *testing.T) {
	cluster.SkipIfShort(t)
	ctx := t.Context()
	vault, err := cluster.StartVault(ctx, t.TempDir())
	must(t, err)
	defer vault.Stop()

	must(t, vault.Put(ctx, "app", map[string]string{"password": "one"}))
	must(t, vault.Seal(ctx))
	kv := vault.Client().KVv2("secret")
	if _, err := kv.Get(ctx, "app"); err == nil || !strings.Contains(err.Error(), "sealed") {
		t.Errorf("reading while sealed: got %v, want a seal error", err)
	}
	must(t, vault.Unseal(ctx))
	secret, err := kv.Get(ctx, "app")
	must(t, err)
	if got := secret.Data["password"]; got != "one" {
		t.Errorf("password = %v, want one", got)
	}
}

func TestMotoReplacesASecret(t *testing.T) {
	cluster.SkipIfShort(t)
	ctx := t.Context()
	moto, err := cluster.StartMoto(ctx, t.TempDir())
	must(t, err)
	defer moto.Stop()

	must(t, moto.PutSecret(ctx, "app", "one"))
	must(t, moto.PutSecret(ctx, "app", "two"))
	secret, err := moto.SecretsManager().GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: new("app")})
	must(t, err)
	if got := *secret.SecretString; got != "two" {
		t.Errorf("value = %q, want two", got)
	}
}

const workloads = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec: {containers: [{name: main, image: example.com/agent}]}
---
apiVersion: v1
kind: Pod
metadata: {name: held, labels: {` + cluster.UnreadyLabel + `: "true"}}
spec: {containers: [{name: main, image: example.com/held}]}
`

func TestKubernetesRunsWorkloadsAndSurvivesARestart(t *testing.T) {
	cluster.SkipIfShort(t)
	ctx := t.Context()
	kube, err := cluster.StartKubernetes(ctx, t.TempDir(), cluster.KubernetesOptions{ControllerManager: true})
	must(t, err)
	defer kube.Stop()
	kubectl := func(stdin, args string) {
		t.Helper()
		_, err := kube.Kubectl(ctx, stdin, strings.Fields(args)...)
		must(t, err)
	}

	kubectl(workloads, "apply -f -")
	kubectl("", "wait daemonset/agent --for=jsonpath={.status.numberReady}=1 --timeout=1m")
	kubectl("", "wait pod/held --for=condition=Ready=false --timeout=1m")
	kubectl("", "label pod/held "+cluster.UnreadyLabel+"-")
	kubectl("", "wait pod/held --for=condition=Ready --timeout=1m")
	kubectl("", "delete pod/held --timeout=1m")

	kubeconfig, err := kube.ServiceAccountKubeconfig(ctx, "default", "default")
	must(t, err)
	must(t, kube.RestartAPIServer(ctx))
	kubectl("", "get daemonset/agent")
	_, err = kube.Kubectl(ctx, "", "--kubeconfig", kubeconfig, "get", "secrets")
	if err == nil || !strings.Contains(err.Error(), `"system:serviceaccount:default:default" cannot list`) {
		t.Errorf("listing Secrets as a ServiceAccount with no role: got %v, want a refusal by RBAC", err)
	}
}
