package remote

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/keyfill/keyfill/resolver/store"
)

// Trust replaces the system's certificate authorities, unless it is zero.
type Trust struct {
	// File holds PEM certificates. A change to it takes effect on the next request.
	File string
	// PEM is used where there is no File.
	PEM string
}

// A connection carries no credential, so every store and identity can share it.
var (
	// Proxied trusts the system's authorities, and obeys HTTPS_PROXY and NO_PROXY.
	Proxied http.RoundTripper = newTransport(nil)
	// Direct is for the node's metadata service. A proxy would see the token, or answer with the
	// identity of its own machine.
	Direct http.RoundTripper = newDirectTransport()

	customMu sync.Mutex // guards custom, which grows only with edits to the configuration
	custom   = map[Trust]*customTransport{}
)

// Transport returns the one transport for trust. It does no I/O.
func Transport(trust Trust) http.RoundTripper {
	if trust == (Trust{}) {
		return Proxied
	}
	customMu.Lock()
	defer customMu.Unlock()
	if custom[trust] == nil {
		custom[trust] = &customTransport{trust: trust}
	}
	return custom[trust]
}

// Configure sets the timeouts and the pool size of t, for an SDK that must build its own transport.
func Configure(t *http.Transport) {
	t.DialContext = (&net.Dialer{Timeout: 3 * time.Second}).DialContext
	t.TLSHandshakeTimeout = 5 * time.Second
	t.ForceAttemptHTTP2 = true
	t.HTTP2 = &http.HTTP2Config{SendPingTimeout: 15 * time.Second}
	t.MaxIdleConnsPerHost = 32
	t.IdleConnTimeout = 90 * time.Second
}

func newTransport(roots *x509.CertPool) *http.Transport {
	t := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}
	Configure(t)
	return t
}

func newDirectTransport() *http.Transport {
	t := newTransport(nil)
	t.Proxy = nil
	return t
}

// A trustError is a mistake in a store's CA settings. Its text is keyfill's own, and safe to show.
type trustError struct{ error }

// A customTransport trusts the configured authorities, and follows a file that changes.
type customTransport struct {
	trust Trust

	mu      sync.Mutex // guards the fields below, and keeps an older read of the file from replacing a newer one
	current *http.Transport
	loaded  []byte // the certificates that current trusts
}

// RoundTrip reads the file for each request, which costs far less than the request does.
func (t *customTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	current, err := t.load()
	if err != nil {
		return nil, trustError{err}
	}
	return current.RoundTrip(r)
}

func (t *customTransport) load() (*http.Transport, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	certificates, source := []byte(t.trust.PEM), "caBundle"
	if t.trust.File != "" {
		var err error
		if certificates, err = os.ReadFile(t.trust.File); err != nil {
			return nil, fmt.Errorf("%w: cannot read caFile: %w", store.ErrUnavailable, err)
		}
		source = "caFile " + t.trust.File
	}
	if t.current != nil && bytes.Equal(certificates, t.loaded) {
		return t.current, nil
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(certificates) {
		return nil, fmt.Errorf("%w: %s holds no PEM certificate", store.ErrUnavailable, source)
	}
	if t.current != nil {
		t.current.CloseIdleConnections()
	}
	t.current, t.loaded = newTransport(roots), certificates
	return t.current, nil
}
