package vault_test

import (
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"testing"

	"github.com/keyfill/keyfill/hack/cluster"
	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/storetest"
	"github.com/keyfill/keyfill/resolver/store/vault"
)

func TestAppRoleAuth(t *testing.T) {
	cluster.SkipIfShort(t)
	write(t, "secret/data/auth/db", `{"data":`+authPayload+`}`)
	enableAuth(t, "approle", "approle")
	policy := newPolicy(t, authPolicy)
	newRole := func(t *testing.T, id, extra string) (secretID string) {
		write(t, "auth/approle/role/"+id, fmt.Sprintf(`{"role_id":%q,"token_policies":%q%s}`, id, policy, extra))
		return fmt.Sprint(write(t, "auth/approle/role/"+id+"/secret-id", `{}`).Data["secret_id"])
	}
	openAs := func(t *testing.T, address, roleID, secretID string) store.Store {
		return openWith(t, address, vault.Auth{AppRole: &vault.AppRoleAuth{RoleID: roleID, SecretIDFile: tempFile(t, secretID)}})
	}

	t.Run("one login, and one more after a revocation", func(t *testing.T) {
		tap := newTap(t)
		s := openWith(t, tap.address, vault.Auth{AppRole: &vault.AppRoleAuth{
			RoleIDFile: tempFile(t, "files\n"), SecretIDFile: tempFile(t, newRole(t, "files", "")+"\n"),
		}})
		for logins := 1; logins <= 2; logins++ {
			for range 10 {
				wantPayload(t, s, authPath, authPayload)
			}
			tap.wantRequests(t, "auth/", logins)
			write(t, "sys/leases/revoke-prefix/auth/approle/login", `{"sync":true}`)
		}
	})
	t.Run("a corrected secret ID is taken up", func(t *testing.T) {
		secretID, tap, file := newRole(t, "corrected", ""), newTap(t), tempFile(t, storetest.Canary)
		s := openWith(t, tap.address, vault.Auth{AppRole: &vault.AppRoleAuth{RoleID: "corrected", SecretIDFile: file}})
		wantError(t, s, authPath, store.ErrDenied, "wrong, expired or used up", "once an hour")
		check(t, os.WriteFile(file, []byte(secretID), 0o600))
		awaitRead(t, s, authPath, func(err error) bool { return err == nil })
		tap.wantRequests(t, "auth/", 2)
	})
	t.Run("a lockout is explained", func(t *testing.T) {
		secretID := newRole(t, "locked", "")
		for range 5 {
			wantError(t, openAs(t, server.Address, "locked", storetest.Canary), authPath, store.ErrDenied, "wrong, expired or used up")
		}
		wantError(t, openAs(t, server.Address, "locked", secretID), authPath, store.ErrDenied, "locked out")
	})
	t.Run("a refused address does not lead to a lockout", func(t *testing.T) {
		secretID := newRole(t, "cidr", `,"secret_id_bound_cidrs":"192.0.2.0/24"`)
		for range 7 {
			wantError(t, openAs(t, server.Address, "cidr", secretID), authPath, store.ErrDenied, "lack keyfill's address")
		}
	})
	t.Run("a lost answer is not retried", func(t *testing.T) {
		var logins atomic.Int64
		gateway := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			logins.Add(1)
			w.WriteHeader(http.StatusBadGateway)
		})
		wantError(t, openAs(t, gateway, "any", "any"), authPath, store.ErrUnavailable, "502")
		if n := logins.Load(); n != 1 {
			t.Errorf("got %d logins, want 1", n)
		}
	})
	t.Run("an empty file is not sent", func(t *testing.T) {
		tap := newTap(t)
		wantError(t, openAs(t, tap.address, "any", ""), authPath, store.ErrUnavailable, "must hold one secret ID")
		tap.wantRequests(t, "", 0)
	})
}
