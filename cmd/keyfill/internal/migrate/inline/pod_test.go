package inline_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyfill/keyfill/cmd/keyfill/internal/migrate/inline"
	"github.com/keyfill/keyfill/internal/podref"
)

// podWith has the fields of its spec on line 5.
func podWith(annotations, spec string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: app, annotations: {%s}}\nspec:\n  {%s}\n", annotations, spec)
}

const userVariable = "{name: USER, value: 'vault:secret/data/db#user'}"

func TestVariablesBecomeAnnotations(t *testing.T) {
	expectOutput(t, `apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
  annotations:
    vault.security.banzaicloud.io/vault-role: misplaced
spec:
  jobTemplate:
    spec:
      template:
        spec:
          initContainers:
            - name: migrate
              env:
                # Rotated weekly.
                - name: PASSWORD
                  value: ${vault:secret/data/db#password}
          containers:
            - name: main
              env:
                - name: PASSWORD
                  value: ${vault:secret/data/db#password}
                - name: URL
                  value: db://app:$(PASSWORD)@db
            - name: proxy
`, `apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
spec:
  jobTemplate:
    spec:
      template:
        metadata:
          annotations:
            # Rotated weekly.
            env.keyfill.io/PASSWORD: vault:secret/data/db#password
            keyfill.io/containers: migrate,main
        spec:
          initContainers:
            - name: migrate
          containers:
            - name: main
              env:
                - name: URL
                  value: db://app:$(PASSWORD)@db
            - name: proxy
`)
}

func TestVariablesOfEveryKind(t *testing.T) {
	template := `{metadata: {annotations: {` + bank + `vault-ignore-missing-secrets: "true"}}, spec: {containers: [{name: main, env: [` + userVariable + `,
  {name: SAME, value: $(USER)}, {name: TEXT, value: '$$(X) $${vault:kv/db#password}'}, {name: GONE, value: 'vault:kv/gone#a'}]}]}}`
	for kind, apiVersion := range (texts{
		"Deployment": "apps/v1", "StatefulSet": "apps/v1", "DaemonSet": "apps/v1", "ReplicaSet": "apps/v1",
		"Job": "batch/v1", "Rollout": "argoproj.io/v1alpha1", "ReplicationController": "v1",
	}) {
		out, result := convert(t, fmt.Sprintf("apiVersion: %s\nkind: %s\nspec: {template: %s}\n", apiVersion, kind, template), inline.Options{})
		if out == "" || len(result.Findings) > 0 || len(result.Sources) != 3 {
			t.Fatalf("%s: got %v, the sources %v and:\n%s", kind, result.Findings, result.Sources, out)
		}
		expectLintFree(t, out)
		var workload corev1.ReplicationController // its template is where the others have theirs
		if err := read(t, out).Decode(&workload); err != nil {
			t.Fatal(err)
		}
		companion := &corev1.Secret{}
		companion.Annotations = texts{}
		for key, text := range podref.Read(workload.Spec.Template.Annotations) {
			companion.Annotations["data.keyfill.io/"+key] = text
		}
		if got, want := filled(t, companion), (texts{"env.USER": "app", "env.TEXT": "$(X) v1"}); !maps.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", kind, got, want)
		}
		if env := workload.Spec.Template.Spec.Containers[0].Env; len(env) != 1 || env[0].Name != "SAME" {
			t.Errorf("%s: got the variables %v, want only SAME", kind, env)
		}
	}
}

func TestReferencesInOtherObjectsAreMentioned(t *testing.T) {
	out, result := convert(t, podWith(bank+"vault-role: app", "containers: [{name: a, envFrom: [{configMapRef: {name: b}}]}]"), inline.Options{})
	if out == "" || len(result.Findings) != 1 || !strings.Contains(result.Findings[0].String(), ":5: Pod app is converted, but container") {
		t.Errorf("got %v and:\n%s", result.Findings, out)
	}
}

func TestVariableRefusals(t *testing.T) {
	env := func(variables string) string { return podWith("", "containers: [{name: a, env: ["+variables+"]}]") }
	annotated := func(annotations string) string {
		return podWith(annotations, "containers: [{name: a, env: ["+userVariable+"]}, {name: b}]")
	}
	expectRefusals(t, []refusal{
		{manifest: env("{name: VAULT_TOKEN, value: 'vault:login'}"), line: 5, says: `variable VAULT_TOKEN of container "a": "vault:login"`},
		{manifest: env("{name: A, value: 'vault:secret/data/$(ENV)#a'}"), line: 5, says: "the kubelet expands"},
		{manifest: env("{name: _A, value: 'vault:a/b#c'}"), line: 5, says: "cannot spell it"},
		{manifest: env(userVariable + ", {name: USER, value: b}"), line: 5, says: "twice"},
		{manifest: env("{name: A, value: $(USER)},\n  " + userVariable), line: 5, says: "does not give the value today"},
		{manifest: env(userVariable + ",\n  {name: A, value: " + canary + "$(USER)}"), line: 6, says: "does not give the value today"},
		{manifest: podWith("", "containers: [{name: a, args: [$(USER)], env: ["+userVariable+"]}]"), line: 5, says: "command line"},
		{manifest: podWith("", "initContainers: [{name: a, env: ["+userVariable+"]}],\n  containers: [{name: b, env: [{name: USER, value: 'vault:a/b#c'}]}]"), line: 6, says: `"a" and "b" have different references`},
		{manifest: annotated("file.keyfill.io/x: 'aws:db'"), line: 3, says: "reach other containers"},
		{manifest: annotated("env.keyfill.io/USER: 'aws:db', keyfill.io/containers: a"), line: 5, says: "already gives it"},
		{manifest: annotated(bank + "vault-env-from-path: secret/data/db"), line: 3, says: "keyfill.io/from"},
		{manifest: annotated(bank + "vault-agent-configmap: agent"), line: 3, says: "no equivalent"},
	})
}
