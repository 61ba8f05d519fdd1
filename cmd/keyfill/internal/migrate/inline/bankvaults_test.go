package inline_test

import (
	"fmt"
	"testing"

	"github.com/keyfill/keyfill/cmd/keyfill/internal/migrate/inline"
)

const bank = "vault.security.banzaicloud.io/"

func registries(auths string) string {
	return secretWith("", "type: kubernetes.io/dockerconfigjson\ndata: {.dockerconfigjson: "+encoded(`{"auths": {`+auths+`}}`)+"}")
}

var bothFields = encoded("vault:secret/data/db#user:vault:secret/data/db#password")

func TestBankVaultsValues(t *testing.T) {
	expectConversions(t, []conversion{
		{
			name: "whole values",
			manifest: secretWith(bank+"vault-addr: https://vault, "+bank+"vault-role: app",
				"data: {a: "+encoded("vault:secret/data/db#user")+"}\nstringData: {b: 'vault:secret/data/db#user#1', c: 'vault:secret/data/db#port#-1', d: 'vault:8200'}"),
			want: texts{"a": "app", "b": "first", "c": "5432", "d": "vault:8200"},
		},
		{
			name:     "within text",
			manifest: secretWith("", `stringData: {a: '${vault:secret/data/db#user}:${vault:kv/db#password} ${HOME} <vault:x#y>', b: '{"n":${vault:secret/data/db#port}}'}`),
			want:     texts{"a": "app:v1 ${HOME} <vault:x#y>", "b": `{"n":5432}`},
		},
		{
			name:     "text that may be secret",
			manifest: secretWith("", "stringData: {a: 'db://${vault:secret/data/db#user}:"+canary+"@db'}"),
			want:     texts{"a": "db://app:" + canary + "@db"}, caution: "stays in stringData",
		},
		{
			name:     "a Vault namespace has its own store",
			manifest: secretWith(bank+"vault-namespace: team/a/", "stringData: {a: 'vault:secret/data/db#password'}"),
			want:     texts{"a": "team"},
		},
		{
			name: "another store", options: inline.Options{Store: "prod"},
			manifest: secretWith(`keyfill.io/inline: "true"`, "stringData: {a: 'vault:secret/data/db#password | base64encode'}"),
			want:     texts{"a": encoded("prod")},
		},
		{
			name: "beside the plugin on AWS", options: inline.Options{Store: "aws", AVPType: "awssecretsmanager"},
			manifest: secretWith("", "stringData: {a: 'vault:kv/db#password', b: '<path:db#password>'}"),
			want:     texts{"a": "v1", "b": "now"},
		},
		{
			name: "registries",
			manifest: registries(`"b.example.com": {"auth": "` + bothFields + `", "username": "x", "password": "` + canary + `", "email": "x"},
				"a.example.com": {"auth": "` + encoded("vault:secret/data/db#user:vault:secret/data/db#ca.crt") + `"}`),
			want: texts{".dockerconfigjson": `{"auths":{"a.example.com":{"auth":"` + encoded("app:A\nB\n") + `"},` +
				`"b.example.com":{"username":"app","password":"p\"w","auth":"` + encoded(`app:p"w`) + `"}}}`},
		},
	})
}

func TestBankVaultsRefusals(t *testing.T) {
	value := func(text string) string { return secretWith("", fmt.Sprintf("stringData: {a: %q}", text)) }
	expectRefusals(t, []refusal{
		{manifest: value(`>>vault:pki/issue/web#certificate#{"x":"` + canary + `"}`), line: 4, says: "writes to Vault"},
		{manifest: value(canary + "${>>vault:a/b#c}"), line: 4, says: "writes to Vault"},
		{manifest: value("vault:v1:" + canary), line: 4, says: "transit"},
		{manifest: value("vault:secret/data/db#${.user}:" + canary), line: 4, says: "Go templates"},
		{manifest: value("${vault:secret/data/db#${.user | urlquery}}" + canary), line: 4, says: "Go templates"},
		{manifest: value("vault:db#user"), line: 4, says: "not a mount and a secret"},
		{manifest: value("vault:secret/data/db"), line: 4, says: "names no key"},
		{manifest: value("vault:secret/data/db#user\n" + canary), line: 4, says: "on one line"},
		{manifest: value("vault:secret/{{ .env }}#user"), line: 4, says: "literal path"},
		{manifest: value("vault:database/creds/app#username"), line: 4, says: "reads only KV"},
		{manifest: value("$${vault:secret/data/db#user}"), line: 4, says: "Flux's escape"},
		{manifest: registries(`"a": {"auth": "` + bothFields + `"}, "b": {"auth": "` + encoded("u:"+canary) + `"}`), line: 5, says: "drops such entries"},
		{manifest: registries(`"a": {"auth": "` + encoded("vault:a/b#user:"+canary) + `"}`), line: 5, says: "not two references"},
		{manifest: registries(`"a": {"auth": "` + encoded("vault:a/b#user:vault:a/c#password") + `"}`), line: 5, says: "one secret"},
		{manifest: "apiVersion: v1\nkind: ConfigMap\ndata: {a: 'vault:a/b#c'}\n", line: 3, says: "move the key to a Secret"},
		{manifest: "apiVersion: v1\nkind: ConfigMap\nbinaryData: {a: " + encoded("vault:a/b#c") + "}\n", line: 3, says: "move the key to a Secret"},
		{manifest: "apiVersion: example.com/v1\nkind: Thing\nspec: {a: '" + canary + "${vault:a/b#c}'}\n", line: 3, says: "spec.a: keyfill fills no bank-vaults"},
	})
}
