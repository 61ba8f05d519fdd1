package vault_test

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyfill/keyfill/hack/cluster"
	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/storetest"
	"github.com/keyfill/keyfill/resolver/store/vault"
)

// serveTLS puts Vault behind a certificate for ip, from a new CA that Vault's PKI engine makes.
func serveTLS(t *testing.T, name, ip string) (address, ca string) {
	enable(t, "sys/mounts/"+name, `{"type":"pki"}`)
	root := write(t, name+"/root/generate/internal", fmt.Sprintf(`{"common_name":%q,"key_type":"ec","ttl":"2h"}`, name)).Data
	write(t, name+"/roles/server", `{"allow_any_name":true,"key_type":"ec"}`)
	leaf := write(t, name+"/issue/server", fmt.Sprintf(`{"common_name":"vault.test","ip_sans":%q,"ttl":"1h"}`, ip)).Data
	pair, err := tls.X509KeyPair(fmt.Append(nil, leaf["certificate"]), fmt.Append(nil, leaf["private_key"]))
	check(t, err)

	proxy := httptest.NewUnstartedServer(toVault(t))
	proxy.TLS, proxy.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{pair}}, true
	proxy.Config.ErrorLog = log.New(io.Discard, "", 0) // handshakes are meant to fail
	proxy.StartTLS()
	t.Cleanup(proxy.Close)
	return proxy.URL, fmt.Sprintln(root["certificate"])
}

func TestPrivateCA(t *testing.T) {
	cluster.SkipIfShort(t)
	write(t, "secret/data/auth/db", `{"data":`+authPayload+`}`)
	address, ca := serveTLS(t, "ca-one", "127.0.0.1")
	misnamed, otherCA := serveTLS(t, "ca-two", "192.0.2.1")
	auth := vault.Auth{Token: &vault.TokenAuth{File: tempFile(t, newToken(t, authPolicy))}}
	trusting := func(address, file, bundle string) store.Store {
		return openConfig(t, vault.Config{Address: address, Auth: auth, CAFile: file, CABundle: bundle}, store.Identity{})
	}

	wantPayload(t, trusting(address, "", otherCA+ca), authPath, authPayload)
	wantError(t, trusting(address, "", ""), authPath, store.ErrUnavailable, "unknown authority")
	wantError(t, trusting(address, "", otherCA), authPath, store.ErrUnavailable, "unknown authority")
	wantError(t, trusting(misnamed, "", otherCA), authPath, store.ErrUnavailable, `not valid for "127.0.0.1"`)

	file := filepath.Join(t.TempDir(), "ca.crt")
	s := trusting(address, file, "")
	put := func(content string) { check(t, os.WriteFile(file, []byte(content), 0o600)) }
	wantError(t, s, authPath, store.ErrUnavailable, "cannot read caFile", file)
	for _, content := range []string{"", storetest.Canary, strings.ReplaceAll(ca, "\n", " ")} {
		put(content)
		wantError(t, s, authPath, store.ErrUnavailable, "holds no PEM certificate")
	}
	for range 2 {
		put(ca)
		wantPayload(t, s, authPath, authPayload)
		put(otherCA)
		wantError(t, s, authPath, store.ErrUnavailable, "unknown authority")
	}
}

func TestRedirectsThatAreNotFollowed(t *testing.T) {
	tap := newTap(t)
	toTap := http.RedirectHandler(tap.address, http.StatusTemporaryRedirect)
	downgrading := httptest.NewTLSServer(toTap)
	t.Cleanup(downgrading.Close)
	twice := serve(t, http.RedirectHandler(serve(t, toTap.ServeHTTP), http.StatusTemporaryRedirect).ServeHTTP)
	for _, address := range []string{downgrading.URL, twice} {
		config := vault.Config{Address: address, Auth: vault.Auth{Token: &vault.TokenAuth{File: tempFile(t, storetest.Canary)}}}
		if address == downgrading.URL {
			config.CABundle = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: downgrading.Certificate().Raw}))
		}
		wantError(t, openConfig(t, config, store.Identity{}), authPath, store.ErrUnavailable, "HTTP 307")
	}
	tap.wantRequests(t, "", 0)
}
