package azure

import (
	"net/http"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/log"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/keyfill/keyfill/resolver/store/internal/remote"
)

// maxAnswer is far above Key Vault's 25 KB for a value, however that is escaped.
const maxAnswer = 4 << 20

// sharedTransport goes straight to the node's metadata service, the only thing asked without TLS.
type sharedTransport struct{}

// RoundTrip implements http.RoundTripper.
func (sharedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" {
		return remote.Direct.RoundTrip(r)
	}
	return remote.Proxied.RoundTrip(r)
}

// silenceSDK undoes AZURE_SDK_GO_LOGGING, which prints the body of a failed response.
var silenceSDK = sync.OnceFunc(func() { log.SetListener(nil) })

// A sender makes one request. It follows no redirect, so a token goes only where it was meant to.
type sender struct{ transport http.RoundTripper }

// Do implements policy.Transporter.
func (s sender) Do(r *http.Request) (*http.Response, error) {
	resp, err := s.transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, maxAnswer)
	return resp, nil
}

// clientOptions leave retries to remote.Retry, which minds the deadline.
func clientOptions(transport policy.Transporter) policy.ClientOptions {
	return policy.ClientOptions{Transport: transport, Retry: policy.RetryOptions{MaxRetries: -1}}
}
