package vault_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/keyfill/keyfill/hack/cluster"
	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/storetest"
	"github.com/keyfill/keyfill/resolver/store/vault"
)

type issuer struct{ key *ecdsa.PrivateKey }

func newIssuer(t *testing.T) issuer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	return issuer{key}
}

func (i issuer) sign(subject, audience string, life time.Duration) (string, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: i.key}, nil)
	if err != nil {
		return "", err
	}
	return jwt.Signed(signer).Claims(jwt.Claims{
		Subject: subject, Audience: jwt.Audience{audience},
		NotBefore: jwt.NewNumericDate(time.Now().Add(-2 * time.Hour)), Expiry: jwt.NewNumericDate(time.Now().Add(life)),
	}).Serialize()
}

func (i issuer) token(t *testing.T, subject, audience string, life time.Duration) string {
	token, err := i.sign(subject, audience, life)
	check(t, err)
	return token
}

func (i issuer) identity(namespace string) store.Identity {
	return store.Identity{Namespace: namespace, Token: func(_ context.Context, audience string) (string, error) {
		return i.sign(namespace, audience, time.Hour)
	}}
}

func failingIdentity(err error) store.Identity {
	return store.Identity{Namespace: "a", Token: func(context.Context, string) (string, error) { return "", err }}
}

func enableJWTAuth(t *testing.T, mount string) issuer {
	i := newIssuer(t)
	public, err := x509.MarshalPKIXPublicKey(i.key.Public())
	check(t, err)
	enableAuth(t, mount, "jwt")
	write(t, "auth/"+mount+"/config", fmt.Sprintf(`{"jwt_supported_algs":["ES256"],"jwt_validation_pubkeys":[%q]}`,
		pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})))
	return i
}

func enableAuth(t *testing.T, mount, method string) {
	enable(t, "sys/auth/"+mount, fmt.Sprintf(`{"type":%q}`, method))
}

func writeJWTRole(t *testing.T, path, subject, policy, extra string) {
	write(t, path, fmt.Sprintf(`{"role_type":"jwt","user_claim":"sub","bound_audiences":"vault","bound_subject":%q,
		"token_policies":%q,"token_no_default_policy":true%s}`, subject, policy, extra))
}

func TestJWTAuth(t *testing.T) {
	cluster.SkipIfShort(t)
	write(t, "secret/data/auth/db", `{"data":`+authPayload+`}`)
	i, policy := enableJWTAuth(t, "jwt"), newPolicy(t, authPolicy)
	writeJWTRole(t, "auth/jwt/role/keyfill", "keyfill", policy, "")
	writeJWTRole(t, "auth/jwt/role/claims", "keyfill", policy, `,"bound_claims":{"sub":"other"}`)
	good, expired := i.token(t, "keyfill", "vault", time.Hour), i.token(t, "keyfill", "vault", -time.Hour)

	t.Run("a thousand reads make one login", func(t *testing.T) {
		tap := newTap(t)
		s := openWith(t, tap.address, vault.Auth{JWT: &vault.JWTAuth{Role: "keyfill", TokenFile: tempFile(t, good)}})
		var reads sync.WaitGroup
		for range 20 {
			reads.Go(func() {
				for range 50 {
					wantPayload(t, s, authPath, authPayload)
				}
			})
		}
		reads.Wait()
		tap.wantRequests(t, "secret/", 1000)
		tap.wantRequests(t, "auth/", 1)
	})
	t.Run("an expired JWT is replaced", func(t *testing.T) {
		file := tempFile(t, expired)
		s := openWith(t, server.Address, vault.Auth{JWT: &vault.JWTAuth{Role: "keyfill", TokenFile: file}})
		wantError(t, s, authPath, store.ErrDenied, "the token has expired")
		check(t, os.WriteFile(file, []byte(good), 0o600))
		awaitRead(t, s, authPath, func(err error) bool { return err == nil })
	})
	t.Run("refusals are explained", func(t *testing.T) {
		for _, c := range []struct{ role, mount, token, want string }{
			{"mistyped", "", good, "there is no such role"},
			{"claims", "", good, "bound_claims"},
			{"keyfill", "none", good, "auth/none: check that JWT auth is enabled"},
			{"keyfill", "", i.token(t, "keyfill", "elsewhere", time.Hour), "bound_audiences lacks"},
			{"keyfill", "", i.token(t, storetest.Canary, "vault", time.Hour), "bound_subject is not"},
			{"keyfill", "", newIssuer(t).token(t, "keyfill", "vault", time.Hour), "cannot verify the token's signature"},
		} {
			s := openWith(t, server.Address, vault.Auth{JWT: &vault.JWTAuth{Role: c.role, Mount: c.mount, TokenFile: tempFile(t, c.token)}})
			wantError(t, s, authPath, store.ErrDenied, c.role, c.want)
		}
	})
}

func TestIdentities(t *testing.T) {
	cluster.SkipIfShort(t)
	i, tap := enableJWTAuth(t, "clusters/one"), newTap(t)
	config := vault.Config{Address: tap.address, Auth: vault.Auth{JWT: &vault.JWTAuth{
		Role: "team-{namespace}", Mount: "clusters/one", Audience: "vault",
		TokenFile: tempFile(t, i.token(t, "a", "vault", time.Hour)),
	}}}
	stores := map[string]store.Store{}
	for _, namespace := range []string{"a", "b"} {
		write(t, "secret/data/tenants/"+namespace, `{"data":`+authPayload+`}`)
		writeJWTRole(t, "auth/clusters/one/role/team-"+namespace, namespace, newPolicy(t, "secret/data/tenants/"+namespace), "")
		stores[namespace] = openConfig(t, config, i.identity(namespace))
	}
	for own, other := range map[string]string{"a": "b", "b": "a"} {
		wantPayload(t, stores[own], "secret/tenants/"+own, authPayload)
		wantError(t, stores[own], "secret/tenants/"+other, store.ErrDenied, "does not grant read")
	}
	connections := map[string]bool{}
	for _, r := range tap.requests {
		connections[r.RemoteAddr] = true
	}
	if len(connections) != 1 {
		t.Errorf("two identities in turn used %d connections, want 1", len(connections))
	}

	t.Run("no token, no login", func(t *testing.T) {
		tap := newTap(t)
		config.Address = tap.address
		for cause, want := range map[error]error{
			store.ErrAbsent: store.ErrDenied, store.ErrDenied: store.ErrDenied, store.ErrUnavailable: store.ErrUnavailable,
		} {
			s := openConfig(t, config, failingIdentity(fmt.Errorf("%w: ServiceAccount reader", cause)))
			wantError(t, s, "secret/tenants/a", want, "ServiceAccount reader")
		}
		tap.wantRequests(t, "", 0)
	})
}

// Community Vault ignores the header, so this shows only that it is sent.
func TestNamespaceHeader(t *testing.T) {
	cluster.SkipIfShort(t)
	write(t, "secret/data/auth/db", `{"data":`+authPayload+`}`)
	i, tap := enableJWTAuth(t, "jwt"), newTap(t)
	writeJWTRole(t, "auth/jwt/role/a", "a", newPolicy(t, authPolicy), "")
	for _, namespace := range []string{"admin/one/", "", "two"} {
		tap.requests = nil
		config := vault.Config{Address: tap.address, Namespace: namespace, Auth: vault.Auth{JWT: &vault.JWTAuth{Role: "a", Audience: "vault"}}}
		wantPayload(t, openConfig(t, config, i.identity("a")), authPath, authPayload)
		tap.wantRequests(t, "", 3) // the login, the mount and the secret
		for _, r := range tap.requests {
			if got, want := r.Header.Get("X-Vault-Namespace"), strings.TrimSuffix(namespace, "/"); got != want {
				t.Errorf("%s: got namespace %q, want %q", r.URL.Path, got, want)
			}
		}
	}
}
