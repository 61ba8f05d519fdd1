package vault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/vault/api"

	answers "github.com/keyfill/keyfill/resolver/internal/answer"
	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/internal/remote"
)

// maxAnswer is twice the largest secret that a field can be taken from.
const maxAnswer = 8 << 20

// A client sends requests to one Vault. It holds no token, so identities can share it.
type client struct {
	api       *api.Client
	transport *transport
}

type request struct {
	method, path, token string
	query               url.Values
	body                []byte
}

// An answer is a reply that may be Vault's, whether it is a success or not.
type answer struct {
	status int

	Data      json.RawMessage `json:"data"`
	Errors    []string        `json:"errors"`
	Warnings  []string        `json:"warnings"`
	LeaseID   string          `json:"lease_id"`
	MountType string          `json:"mount_type"`
	Auth      *api.SecretAuth `json:"auth"`
}

// send returns the answers whose meaning depends on the request, and turns all others into errors.
func (c *client) send(ctx context.Context, r request) (a answer, err error) {
	err = remote.Retry(ctx, func() error {
		a, err = c.sendOnce(ctx, r)
		return err
	})
	return a, err
}

func (c *client) sendOnce(ctx context.Context, r request) (answer, error) {
	if err := c.transport.loadCA(); err != nil {
		return answer{}, err
	}
	req := c.api.NewRequest(r.method, "/v1/"+r.path)
	req.ClientToken, req.Params, req.BodyBytes = r.token, r.query, r.body
	resp, err := c.api.RawRequestWithContext(ctx, req) //nolint:staticcheck // Its replacements take no token per request.
	if resp == nil {
		return answer{}, remote.Unreachable(err)
	}
	defer resp.Body.Close()
	body, err := answers.Read(ctx, resp.Body, maxAnswer+1)
	if err != nil {
		return answer{}, remote.Unreachable(errors.Join(err, ctx.Err()))
	}
	if len(body) > maxAnswer {
		return answer{}, fmt.Errorf("%w: Vault's answer is larger than %d MiB", store.ErrUnusable, maxAnswer>>20)
	}
	a := answer{status: resp.StatusCode}
	parsed := json.Unmarshal(body, &a) == nil

	switch a.status {
	case http.StatusOK:
		if !parsed {
			return answer{}, remote.ErrGarbled
		}
		return a, nil
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound:
		// A proxy's 404 says nothing about the secret.
		if parsed && (a.Errors != nil || a.Data != nil) {
			return a, nil
		}
	case http.StatusPreconditionFailed:
		return answer{}, remote.Transient(fmt.Errorf("%w: this Vault replica is behind its primary", store.ErrUnavailable), 0)
	case http.StatusServiceUnavailable:
		if a.says("Vault is sealed") {
			return answer{}, fmt.Errorf("%w: Vault is sealed", store.ErrUnavailable)
		}
	}
	return answer{}, remote.UnexpectedStatus(a.status, resp.Header)
}

// says looks for a known phrase, so that Vault's own text need never be repeated.
func (a answer) says(phrase string) bool {
	return slices.ContainsFunc(slices.Concat(a.Errors, a.Warnings), func(message string) bool {
		return strings.Contains(message, phrase)
	})
}

// foundNothing recognises the 404 of a mount that has nothing at the path.
func (a answer) foundNothing() bool {
	return a.status == http.StatusNotFound && a.Errors != nil && len(a.Errors) == 0
}
