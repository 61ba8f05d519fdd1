package aws_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keyfill/keyfill/hack/cluster"
	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/aws"
	"github.com/keyfill/keyfill/resolver/store/storetest"
)

const teamRole = "arn:aws:iam::123456789012:role/team-{namespace}"

func identityOf(namespace string) store.Identity {
	return store.Identity{Namespace: namespace, Token: func(_ context.Context, audience string) (string, error) {
		return namespace + "@" + audience, nil
	}}
}

// recordLogins puts a recorder between the SDK and moto's STS. The result returns the named
// fields of each login so far, one login to a line.
func recordLogins(t *testing.T, fields ...string) func() string {
	var (
		mu     sync.Mutex
		logins []string
	)
	t.Setenv("AWS_ENDPOINT_URL_STS", serve(t, func(w http.ResponseWriter, r *http.Request) {
		form, err := url.ParseQuery(string(peek(t, r)))
		if err != nil {
			t.Error(err)
		}
		if form.Has("WebIdentityToken") && r.Header.Get("Authorization") != "" {
			t.Error("a token exchange was signed with keyfill's own credentials")
		}
		var values []string
		for _, field := range fields {
			values = append(values, form.Get(field))
		}
		mu.Lock()
		logins = append(logins, strings.Join(values, " "))
		mu.Unlock()
		forwardToMoto(w, r)
	}))
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return strings.Join(logins, "\n")
	}
}

func TestNamespaceSignsInAsItself(t *testing.T) {
	cluster.SkipIfShort(t)
	put(t, "tenant", "value")
	long := strings.Repeat("n", 59)
	for _, c := range []struct{ namespace, audience, want string }{
		{"shop", "", "team-shop keyfill-shop shop@sts.amazonaws.com"},
		{"bank", "custom", "team-bank keyfill-bank bank@custom"},
		{long, "a", "team-" + long + " keyfill-" + long[:56] + " " + long + "@a"},
	} {
		logins := recordLogins(t, "RoleArn", "RoleSessionName", "WebIdentityToken")
		endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.Header.Get("Authorization"), "Credential=testing/") {
				t.Error("a namespace's read was signed with keyfill's own key")
			}
			forwardToMoto(w, r)
		})
		s, err := aws.NewSecretsManager(aws.SecretsManagerConfig{
			Region: cluster.MotoRegion, Endpoint: endpoint, RoleARN: teamRole, Audience: c.audience,
		}, identityOf(c.namespace))
		check(t, err)
		var reads sync.WaitGroup
		for range 10 {
			reads.Go(func() { wantPayload(t, s, "tenant", "", "value") })
		}
		reads.Wait()
		if got, want := logins(), "arn:aws:iam::123456789012:role/"+c.want; got != want {
			t.Errorf("got logins %q, want only %q", got, want)
		}
	}
}

func TestNamespaceNeverFallsBack(t *testing.T) {
	cluster.SkipIfShort(t)
	refuseLogin := func(code string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", code, storetest.Canary)
		}
	}
	noAccount := store.Identity{Namespace: "shop", Token: func(context.Context, string) (string, error) {
		return "", fmt.Errorf("%w: no such ServiceAccount", store.ErrAbsent)
	}}
	endpoint := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a read followed a failed login") })
	for _, c := range []struct {
		identity store.Identity
		sts      http.HandlerFunc
		kind     error
		want     string
	}{
		{noAccount, forwardToMoto, store.ErrDenied, "no such ServiceAccount"},
		{identityOf("shop"), refuseLogin("AccessDenied"), store.ErrDenied, `let namespace "shop" assume arn:aws:iam::123456789012:role/team-shop`},
		{identityOf("shop"), refuseLogin("InvalidIdentityToken"), store.ErrDenied, "OIDC provider"},
		{identityOf("shop"), refuseLogin("ExpiredTokenException"), store.ErrDenied, "has expired"},
		{identityOf("shop"), answer("<html>" + storetest.Canary + "</html>"), store.ErrUnavailable, "while getting AWS credentials"},
	} {
		t.Setenv("AWS_ENDPOINT_URL_STS", serve(t, c.sts))
		s, err := aws.NewParameterStore(aws.ParameterStoreConfig{Region: cluster.MotoRegion, Endpoint: endpoint, RoleARN: teamRole}, c.identity)
		check(t, err)
		wantError(t, s, "/db", c.kind, c.want)
	}
}

func TestTokenFileIsReadAtEachLogin(t *testing.T) {
	cluster.SkipIfShort(t)
	withoutKeys(t)
	put(t, "federated", "value")
	logins, file := recordLogins(t, "RoleSessionName", "WebIdentityToken"), tokenFile(t)
	var expired atomic.Bool
	config := aws.SecretsManagerConfig{Region: cluster.MotoRegion, RoleARN: role, WebIdentityTokenFile: file}
	config.Endpoint = serve(t, func(w http.ResponseWriter, r *http.Request) {
		if expired.Swap(false) {
			refuse("ExpiredTokenException", "")(w, r)
			return
		}
		forwardToMoto(w, r)
	})
	s := openWith(t, config)
	wantPayload(t, s, "federated", "", "value")
	check(t, os.WriteFile(file, []byte("rotated\n"), 0o600))
	expired.Store(true)
	wantPayload(t, s, "federated", "", "value")
	if got, want := logins(), "keyfill "+storetest.Canary+"\nkeyfill rotated"; got != want {
		t.Errorf("got logins %q, want %q", got, want)
	}
}

func TestBadTokenFileDoesNotFallBack(t *testing.T) {
	file := tokenFile(t)
	config := aws.SecretsManagerConfig{Region: cluster.MotoRegion, RoleARN: role, WebIdentityTokenFile: file}
	check(t, os.Truncate(file, 0))
	wantError(t, openWith(t, config), "db", store.ErrUnavailable, file+" is empty")
	check(t, os.Remove(file))
	wantError(t, openWith(t, config), "db", store.ErrUnavailable, "cannot read webIdentityTokenFile", file)
}

func TestExternalIDIsSent(t *testing.T) {
	cluster.SkipIfShort(t)
	put(t, "external", "value")
	logins := recordLogins(t, "Action", "RoleArn", "ExternalId")
	wantPayload(t, openWith(t, aws.SecretsManagerConfig{Region: cluster.MotoRegion, RoleARN: role, ExternalID: "prod-7"}), "external", "", "value")
	if got, want := logins(), "AssumeRole "+role+" prod-7"; got != want {
		t.Errorf("got logins %q, want %q", got, want)
	}
}
