// Package rest serves the backends that speak plain HTTP and use no SDK.
package rest

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keyfill/keyfill/resolver/internal/answer"
	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/internal/remote"
)

// maxAnswer leaves room for the encodings and metadata around the 1 MiB that a Secret can hold.
const maxAnswer = 16 << 20

// A Client sends requests to one service. It follows no redirect, so a credential in a header or
// a body reaches the configured address only.
type Client struct {
	address string
	trust   Trust

	mu        sync.Mutex // guards the fields below
	transport *http.Transport
	trusted   []byte // the certificates that transport was made from
}

// Trust replaces the system's certificate authorities, unless it is zero.
type Trust struct {
	// File holds PEM certificates. A change to it takes effect on the next request.
	File string
	// PEM is used where there is no File.
	PEM string
}

// A Request is one call.
type Request struct {
	Method string
	// Target is the path and the query, already escaped.
	Target string
	Header http.Header
	Body   string
}

// An Answer is a reply that was read whole.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
}

// NewClient does no I/O.
func NewClient(address string, trust Trust) *Client {
	return &Client{address: strings.TrimRight(address, "/"), trust: trust}
}

// Send retries passing faults. It returns a 200 or a 4xx other than 429, whose meanings depend on
// the service, and turns every other reply into an error.
func (c *Client) Send(ctx context.Context, r Request) (a Answer, err error) {
	err = remote.Retry(ctx, func() error {
		a, err = c.sendOnce(ctx, r)
		return err
	})
	return a, err
}

func (c *Client) sendOnce(ctx context.Context, r Request) (Answer, error) {
	transport, err := c.currentTransport()
	if err != nil {
		return Answer{}, err
	}
	req, err := http.NewRequestWithContext(ctx, r.Method, c.address+r.Target, strings.NewReader(r.Body))
	if err != nil {
		return Answer{}, fmt.Errorf("%w: its address is not a URL", store.ErrUnavailable)
	}
	req.Header.Set("User-Agent", "keyfill")
	maps.Copy(req.Header, r.Header)
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return Answer{}, remote.Unreachable(errors.Join(err, ctx.Err()))
	}
	defer resp.Body.Close()
	body, err := answer.Read(ctx, resp.Body, maxAnswer+1)
	a := Answer{Status: resp.StatusCode, Header: resp.Header, Body: body}
	switch {
	case err != nil:
		return Answer{}, remote.Unreachable(errors.Join(err, ctx.Err()))
	case len(body) > maxAnswer:
		return Answer{}, fmt.Errorf("%w: its answer is larger than %d MiB", store.ErrUnavailable, maxAnswer>>20)
	case a.Status == http.StatusOK, a.Status/100 == 4 && a.Status != http.StatusTooManyRequests:
		return a, nil
	case a.Status/100 == 3:
		return Answer{}, fmt.Errorf("%w: it answered with a redirect, which keyfill does not follow; configure the final address", store.ErrUnavailable)
	}
	return Answer{}, a.Unexpected()
}

func (c *Client) currentTransport() (*http.Transport, error) {
	trusted := []byte(c.trust.PEM)
	if c.trust.File != "" {
		var err error
		if trusted, err = os.ReadFile(c.trust.File); err != nil {
			return nil, fmt.Errorf("%w: cannot read the CA file: %w", store.ErrUnavailable, err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.transport != nil && bytes.Equal(trusted, c.trusted) {
		return c.transport, nil
	}
	var roots *x509.CertPool
	if c.trust != (Trust{}) {
		if roots = x509.NewCertPool(); !roots.AppendCertsFromPEM(trusted) {
			return nil, fmt.Errorf("%w: the CA file %s holds no PEM certificate", store.ErrUnavailable, c.trust.File)
		}
	}
	if c.transport != nil {
		c.transport.CloseIdleConnections()
	}
	c.trusted, c.transport = trusted, &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 5 * time.Second,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
		MaxIdleConnsPerHost: 32,
		IdleConnTimeout:     90 * time.Second,
	}
	return c.transport, nil
}

// Unexpected is the error for a status to which the service gives no meaning.
func (a Answer) Unexpected() error { return remote.UnexpectedStatus(a.Status, a.Header) }

// RefusesLogin reports whether the answer to a login blames the credential.
func (a Answer) RefusesLogin() bool {
	return slices.Contains([]int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden}, a.Status)
}
