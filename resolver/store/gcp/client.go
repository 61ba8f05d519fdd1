package gcp

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/keyfill/keyfill/resolver/store/internal/remote"
	"github.com/keyfill/keyfill/resolver/store/internal/rest"
)

// maxAnswer is far above the largest payload, 64 KiB, in base64.
const maxAnswer = 1 << 20

// A request is a POST if it has a body, and otherwise a GET.
type request struct {
	url    string
	header http.Header
	body   string
	// refusal explains an answer other than 200, or returns nil if it is not the service's own.
	refusal func(status int, body []byte) error
}

// send makes a request, with retries, and decodes its answer.
func send[T any](ctx context.Context, transport http.RoundTripper, r request) (answer T, err error) {
	err = remote.Retry(ctx, func() error {
		answer, err = sendOnce[T](ctx, transport, r)
		return err
	})
	return answer, err
}

func sendOnce[T any](ctx context.Context, transport http.RoundTripper, r request) (answer T, err error) {
	method := http.MethodGet
	if r.body != "" {
		method = http.MethodPost
	}
	resp, err := rest.Do(ctx, transport, rest.Request{Method: method, Target: r.url, Header: r.header, Body: r.body}, maxAnswer)
	if err != nil {
		return answer, err
	}
	if resp.Status != http.StatusOK {
		if err := r.refusal(resp.Status, resp.Body); err != nil {
			return answer, err
		}
		return answer, resp.Unexpected()
	}
	if json.Unmarshal(resp.Body, &answer) != nil {
		return answer, remote.ErrGarbled
	}
	return answer, nil
}
