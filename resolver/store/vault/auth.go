package vault

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/internal/login"
	"github.com/keyfill/keyfill/resolver/store/internal/remote"
	"github.com/keyfill/keyfill/resolver/store/internal/rest"
)

// A tokenSource lends a Vault token to a call.
type tokenSource interface {
	Do(ctx context.Context, call func(token string) error) error
}

// newTokenSource renews by logging in again. Unlike renew-self, that works for batch tokens, has
// no maximum lifetime to run into, and needs no policy.
func newTokenSource(c *client, auth Auth, identity store.Identity) tokenSource {
	if method, ok := auth.roleAuth(); ok {
		return login.New(method.login(c, identity))
	}
	if auth.AppRole != nil {
		return login.New((&appRole{client: c, auth: *auth.AppRole}).login)
	}
	return tokenFile(auth.Token.File)
}

// A tokenFile is read for each call, which costs far less than the call does.
type tokenFile string

func (f tokenFile) Do(_ context.Context, call func(token string) error) error {
	token, err := readCredential(string(f), "token")
	if err != nil {
		return err
	}
	return call(token)
}

func readCredential(file, what string) (string, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("%w: cannot read the %s file: %w", store.ErrUnavailable, what, err)
	}
	credential := strings.TrimSpace(string(content))
	if !rest.IsToken(credential) {
		return "", fmt.Errorf("%w: the %s file %s must hold one %[2]s and nothing else", store.ErrUnavailable, what, file)
	}
	return credential, nil
}

func loginRequest(mount string, fields map[string]string) (request, error) {
	body, err := json.Marshal(fields)
	if err != nil {
		return request{}, fmt.Errorf("%w: encoding the login: %w", store.ErrUnavailable, err)
	}
	return request{method: http.MethodPost, path: "auth/" + mount + "/login", body: body}, nil
}

// tokenIn takes the answer to a login that succeeded.
func tokenIn(a answer) (token string, lifetime time.Duration, err error) {
	if a.Auth == nil || a.Auth.ClientToken == "" {
		return "", 0, remote.ErrGarbled
	}
	return a.Auth.ClientToken, time.Duration(a.Auth.LeaseDuration) * time.Second, nil
}
