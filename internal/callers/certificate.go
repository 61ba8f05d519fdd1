package callers

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
)

// A ClientCertificate is the one that the operator has given the API server for its calls to webhooks.
type ClientCertificate struct {
	roots *x509.CertPool
	// name tells the API server from others that the same CA has signed for, such as kubelets.
	name string
}

// LoadClientCertificate reads the CA once.
func LoadClientCertificate(caFile, name string) (ClientCertificate, error) {
	bundle, err := os.ReadFile(caFile)
	if err != nil {
		return ClientCertificate{}, fmt.Errorf("--client-ca: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(bundle) {
		return ClientCertificate{}, fmt.Errorf("--client-ca: %s holds no certificate; give it the PEM of the CA that signed the API server's client certificate", caFile)
	}
	return ClientCertificate{roots, name}, nil
}

// ConfigureTLS lets a handshake without a certificate finish, as the readiness check makes one.
func (c ClientCertificate) ConfigureTLS(config *tls.Config) {
	config.ClientCAs, config.ClientAuth = c.roots, tls.VerifyClientCertIfGiven
}

// Check is a [Check].
func (c ClientCertificate) Check(r *http.Request) error {
	if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 || r.TLS.VerifiedChains[0][0].Subject.CommonName != c.name {
		return errors.New("keyfill answers only the client certificate that --client-ca and --client-name describe; " +
			"give it to the API server in its admission configuration")
	}
	return nil
}
