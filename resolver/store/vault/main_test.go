package vault_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/keyfill/keyfill/hack/cluster"
	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/storetest"
	"github.com/keyfill/keyfill/resolver/store/vault"
)

// server has KV v2 at secret and team/kv2, and KV v1 at team/kv1.
var server *cluster.Vault

func TestMain(m *testing.M) {
	if err := runWithVault(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithVault(m *testing.M) error {
	if cluster.Short() {
		m.Run()
		return nil
	}
	dir, err := os.MkdirTemp("", "keyfill-vault-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if server, err = cluster.StartVault(context.Background(), dir); err != nil {
		return err
	}
	defer server.Stop()
	for path, engine := range map[string]string{"team/kv1": "kv", "team/kv2": "kv-v2"} {
		if err := server.Client().Sys().Mount(path, &api.MountInput{Type: engine}); err != nil {
			return err
		}
	}
	m.Run()
	return nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write posts JSON as root. It waits out the 400 that a new KV v2 mount answers at first.
func write(t *testing.T, path, body string) *api.Secret {
	t.Helper()
	for {
		secret, err := server.Client().Logical().WriteBytesWithContext(t.Context(), path, []byte(body))
		if err == nil || !strings.Contains(err.Error(), "Upgrading from non-versioned") {
			check(t, err)
			return secret
		}
	}
}

// enable mounts an engine or a sign-in method until the test ends.
func enable(t *testing.T, path, body string) {
	t.Helper()
	write(t, path, body)
	t.Cleanup(func() {
		_, err := server.Client().Logical().Delete(path)
		check(t, err)
	})
}

func tempFile(t *testing.T, content string) string {
	file := filepath.Join(t.TempDir(), "token")
	check(t, os.WriteFile(file, []byte(content), 0o600))
	return file
}

// newPolicy grants read on the paths and nothing else.
func newPolicy(t *testing.T, paths ...string) string {
	var rules strings.Builder
	for _, path := range paths {
		fmt.Fprintf(&rules, "path %q { capabilities = [\"read\"] }\n", path)
	}
	name := strings.ToLower(rand.Text())
	check(t, server.Client().Sys().PutPolicy(name, rules.String()))
	return name
}

func newToken(t *testing.T, paths ...string) string {
	created, err := server.Client().Auth().Token().Create(&api.TokenCreateRequest{
		Policies: []string{newPolicy(t, paths...)}, NoDefaultPolicy: true,
	})
	check(t, err)
	return created.Auth.ClientToken
}

func open(t *testing.T, address, token string, mounts ...vault.Mount) store.Store {
	return openWith(t, address, vault.Auth{Token: &vault.TokenAuth{File: tempFile(t, token+"\n")}}, mounts...)
}

func openWith(t *testing.T, address string, auth vault.Auth, mounts ...vault.Mount) store.Store {
	return openConfig(t, vault.Config{Address: address, Auth: auth, Mounts: mounts}, store.Identity{})
}

func openConfig(t *testing.T, config vault.Config, identity store.Identity) store.Store {
	s, err := vault.New(config, identity)
	check(t, err)
	return s
}

func wantPayload(t *testing.T, s store.Store, path, want string) {
	t.Helper()
	secret, err := storetest.Fetch(t.Context(), s, path, "")
	if got := secret.RevealPayload(); err != nil || got != want {
		t.Errorf("%s: got %s, %v, want %s", path, got, err, want)
	}
}

func wantError(t *testing.T, s store.Store, path string, kind error, phrases ...string) {
	t.Helper()
	_, err := storetest.Fetch(t.Context(), s, path, "")
	storetest.WantError(t, err, kind, phrases...)
}

// awaitRead waits out the pause after a failed login, until a read ends as wanted.
func awaitRead(t *testing.T, s store.Store, path string, wanted func(error) bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		_, err := storetest.Fetch(t.Context(), s, path, "")
		if wanted(err) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s: still got %v", path, err)
		}
	}
}

func toVault(t *testing.T) http.Handler {
	cluster.SkipIfShort(t)
	target, err := url.Parse(server.Address)
	check(t, err)
	return httputil.NewSingleHostReverseProxy(target)
}

// A tap records the requests on their way to the server.
type tap struct {
	address string

	mu       sync.Mutex
	requests []*http.Request
}

func newTap(t *testing.T) *tap {
	tap, forward := &tap{}, toVault(t)
	tap.address = serve(t, func(w http.ResponseWriter, r *http.Request) {
		tap.mu.Lock()
		tap.requests = append(tap.requests, r)
		tap.mu.Unlock()
		forward.ServeHTTP(w, r)
	})
	return tap
}

func (tap *tap) wantRequests(t *testing.T, prefix string, want int) {
	t.Helper()
	tap.mu.Lock()
	defer tap.mu.Unlock()
	got := 0
	for _, r := range tap.requests {
		if strings.HasPrefix(r.URL.Path, "/v1/"+prefix) {
			got++
		}
	}
	if got != want {
		t.Errorf("got %d requests for %s, want %d", got, prefix, want)
	}
}

func serve(t *testing.T, handler http.HandlerFunc) (address string) {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return s.URL
}
