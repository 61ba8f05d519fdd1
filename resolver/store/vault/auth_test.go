package vault_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/keyfill/keyfill/hack/cluster"
	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/storetest"
	"github.com/keyfill/keyfill/resolver/store/vault"
)

const (
	authPath    = "secret/auth/db"
	authPolicy  = "secret/data/auth/*"
	authPayload = `{"a":"1"}`
)

func TestTokenFileIsReadAgain(t *testing.T) {
	cluster.SkipIfShort(t)
	write(t, "secret/data/auth/db", `{"data":`+authPayload+`}`)
	file := filepath.Join(t.TempDir(), "token")
	s := openWith(t, server.Address, vault.Auth{Token: &vault.TokenAuth{File: file}})
	put := func(content string) { check(t, os.WriteFile(file, []byte(content), 0o600)) }

	wantError(t, s, authPath, store.ErrUnavailable, file, "no such file")
	for _, content := range []string{"", "\n", "token: " + storetest.Canary} {
		put(content)
		wantError(t, s, authPath, store.ErrUnavailable, file, "one token")
	}
	token := newToken(t, authPolicy)
	put(token)
	wantPayload(t, s, authPath, authPayload)
	check(t, server.Client().Auth().Token().RevokeTree(token))
	wantError(t, s, authPath, store.ErrDenied, "expired, revoked or unknown")
	put(newToken(t, authPolicy))
	wantPayload(t, s, authPath, authPayload)

	put(storetest.Canary)
	wantError(t, s, "team/kv1/undetected", store.ErrDenied, "token")
}

func TestExpiredTokenFile(t *testing.T) {
	cluster.SkipIfShort(t)
	write(t, "secret/data/auth/db", `{"data":`+authPayload+`}`)
	created := write(t, "auth/token/create", fmt.Sprintf(`{"policies":[%q],"ttl":"1s"}`, newPolicy(t, authPolicy)))
	s := open(t, server.Address, created.Auth.ClientToken, vault.Mount{Path: "secret", Version: 2})
	awaitRead(t, s, authPath, func(err error) bool { return err != nil })
	wantError(t, s, authPath, store.ErrDenied, "expired, revoked or unknown")
}

func TestVaultVariablesAreIgnored(t *testing.T) {
	cluster.SkipIfShort(t)
	write(t, "secret/data/auth/db", `{"data":`+authPayload+`}`)
	token, tap, decoy := newToken(t, authPolicy), newTap(t), newTap(t)
	variables := map[string]string{
		"VAULT_ADDR": decoy.address, "VAULT_AGENT_ADDR": decoy.address, "VAULT_PROXY_ADDR": decoy.address,
		"VAULT_TOKEN": storetest.Canary, "VAULT_NAMESPACE": storetest.Canary, "VAULT_HEADERS": `{"X-Extra":"` + storetest.Canary + `"}`,
		"VAULT_WRAP_TTL": "5m", "VAULT_CACERT": filepath.Join(t.TempDir(), "none"), "VAULT_MAX_RETRIES": "many",
	}
	for name, value := range variables {
		t.Setenv(name, value)
	}
	wantPayload(t, open(t, tap.address, token), authPath, authPayload)
	decoy.wantRequests(t, "", 0)
	for _, r := range tap.requests {
		if strings.Contains(fmt.Sprint(r.Header), storetest.Canary) {
			t.Errorf("a variable reached the headers: %v", r.Header)
		}
	}
	for name, want := range variables {
		if got := os.Getenv(name); got != want {
			t.Errorf("%s is now %q, want %q", name, got, want)
		}
	}
}

// enableKubernetesAuth has Vault review tokens with a real API server, and returns a function
// that makes a ServiceAccount and gives its token.
func enableKubernetesAuth(t *testing.T) func(name string) string {
	k, err := cluster.StartKubernetes(t.Context(), t.TempDir(), cluster.KubernetesOptions{})
	check(t, err)
	t.Cleanup(k.Stop)
	_, err = k.Kubectl(t.Context(), "", "create", "namespace", "keyfill")
	check(t, err)
	// With no reviewer token of its own, Vault reviews a token by using it.
	_, err = k.Kubectl(t.Context(), "", "create", "clusterrolebinding", "review",
		"--clusterrole=system:auth-delegator", "--group=system:serviceaccounts:keyfill")
	check(t, err)

	admin := rest.CopyConfig(k.Config)
	check(t, rest.LoadTLSFiles(admin))
	config, err := json.Marshal(map[string]string{
		"kubernetes_host": admin.Host, "kubernetes_ca_cert": string(admin.CAData), "disable_local_ca_jwt": "true",
	})
	check(t, err)
	enable(t, "sys/auth/kubernetes", `{"type":"kubernetes"}`)
	write(t, "auth/kubernetes/config", string(config))

	return func(name string) string {
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := k.Client.CoreV1().ServiceAccounts("keyfill").Create(t.Context(), account, metav1.CreateOptions{})
		check(t, err)
		token, err := k.ServiceAccountToken(t.Context(), "keyfill", name)
		check(t, err)
		return token
	}
}

func TestKubernetesAuth(t *testing.T) {
	cluster.SkipIfShort(t)
	write(t, "secret/data/auth/db", `{"data":`+authPayload+`}`)
	newAccount := enableKubernetesAuth(t)
	jwt, strangersJWT := newAccount("keyfill"), newAccount("stranger")
	policy := newPolicy(t, authPolicy)
	for role, extra := range map[string]string{
		"keyfill":   `"token_ttl":"1h"`,
		"brief":     `"token_ttl":"2s","token_type":"batch"`,
		"audience":  `"audience":"elsewhere"`,
		"elsewhere": `"bound_service_account_namespaces":"elsewhere"`,
	} {
		write(t, "auth/kubernetes/role/"+role, fmt.Sprintf(`{"bound_service_account_names":"keyfill",
			"bound_service_account_namespaces":"keyfill","token_policies":%q,"token_no_default_policy":true}`, policy))
		write(t, "auth/kubernetes/role/"+role, "{"+extra+"}")
	}
	openAs := func(t *testing.T, auth vault.KubernetesAuth) (store.Store, *tap) {
		tap := newTap(t)
		return openWith(t, tap.address, vault.Auth{Kubernetes: &auth}), tap
	}
	revokeAll := func(t *testing.T) { write(t, "sys/leases/revoke-prefix/auth/kubernetes/login", `{"sync":true}`) }

	t.Run("one login, and one more after a revocation", func(t *testing.T) {
		s, tap := openAs(t, vault.KubernetesAuth{Role: "keyfill", TokenFile: tempFile(t, jwt)})
		for logins := 1; logins <= 3; logins++ {
			var reads sync.WaitGroup
			for range 50 {
				reads.Go(func() { wantPayload(t, s, authPath, authPayload) })
			}
			reads.Wait()
			tap.wantRequests(t, "auth/", logins)
			revokeAll(t)
		}
	})
	t.Run("denials cost one login in all", func(t *testing.T) {
		s, tap := openAs(t, vault.KubernetesAuth{Role: "keyfill", TokenFile: tempFile(t, jwt)})
		for range 20 {
			wantError(t, s, "secret/forbidden", store.ErrDenied, "does not grant read")
		}
		tap.wantRequests(t, "auth/", 2)

		// Even so, a dead token is noticed where a mount is still to be detected.
		revokeAll(t)
		wantError(t, s, "team/kv1/forbidden", store.ErrDenied, "grants nothing")
		tap.wantRequests(t, "auth/", 3)
	})
	t.Run("reads go on across lifetimes", func(t *testing.T) {
		s, tap := openAs(t, vault.KubernetesAuth{Role: "brief", TokenFile: tempFile(t, jwt)})
		tokens := map[string]bool{}
		for deadline := time.Now().Add(time.Minute); len(tokens) < 3; time.Sleep(50 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("only %d tokens were used", len(tokens))
			}
			wantPayload(t, s, authPath, authPayload)
			tap.mu.Lock()
			if token := tap.requests[len(tap.requests)-1].Header.Get("X-Vault-Token"); token != "" {
				tokens[token] = true
			}
			tap.mu.Unlock()
		}
	})
	t.Run("the ServiceAccount token is read again", func(t *testing.T) {
		file := tempFile(t, jwt)
		s, _ := openAs(t, vault.KubernetesAuth{Role: "keyfill", TokenFile: file})
		wantPayload(t, s, authPath, authPayload)
		check(t, os.WriteFile(file, []byte(strangersJWT), 0o600))
		revokeAll(t)
		wantError(t, s, authPath, store.ErrDenied, "bound_service_account_names lacks")
	})
	t.Run("as a namespace's ServiceAccount", func(t *testing.T) {
		config := vault.Config{Address: server.Address, Auth: vault.Auth{
			Kubernetes: &vault.KubernetesAuth{Role: "{namespace}", TokenFile: tempFile(t, jwt)},
		}}
		as := func(token string) store.Store {
			return openConfig(t, config, store.Identity{
				Namespace: "keyfill", Token: func(context.Context, string) (string, error) { return token, nil },
			})
		}
		wantPayload(t, as(jwt), authPath, authPayload)
		wantError(t, as(strangersJWT), authPath, store.ErrDenied, `role "keyfill"`, "bound_service_account_names lacks")
	})
	t.Run("refusals are explained", func(t *testing.T) {
		for want, auth := range map[string]vault.KubernetesAuth{
			"there is no such role":                  {Role: "mistyped"},
			"audience is not":                        {Role: "audience"},
			"bound_service_account_namespaces lacks": {Role: "elsewhere"},
			"auth/k8s: check that":                   {Role: "keyfill", Mount: "k8s"},
		} {
			auth.TokenFile = tempFile(t, jwt)
			s, _ := openAs(t, auth)
			wantError(t, s, authPath, store.ErrDenied, auth.Role, want)
		}
	})
}
