package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"os"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// FrontProxyName is the common name with which the API server calls aggregated APIs.
const FrontProxyName = "front-proxy-client"

// An Authority is a CA for client certificates.
type Authority struct {
	PEM []byte

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewAuthority makes a CA.
func NewAuthority() (a *Authority, err error) {
	a = &Authority{}
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	if a.certificate, err = cert.NewSelfSignedCACert(cert.Config{CommonName: "front-proxy-ca"}, a.key); err != nil {
		return nil, err
	}
	a.PEM, err = cert.EncodeCertificates(a.certificate)
	return a, err
}

// Issue makes a client certificate, with its Leaf.
func (a *Authority) Issue(commonName string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: commonName}, NotAfter: time.Now().AddDate(1, 0, 0), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, a.certificate, key.Public(), a.key)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// ReplaceFrontProxy gives the API server a new front-proxy CA and certificate, from its next start at the latest.
func (k *Kubernetes) ReplaceFrontProxy() (err error) {
	if k.FrontProxy, err = NewAuthority(); err != nil {
		return err
	}
	client, err := k.FrontProxy.Issue(FrontProxyName)
	if err != nil {
		return err
	}
	certPEM, certErr := cert.EncodeCertificates(client.Leaf)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(client.PrivateKey)
	return errors.Join(certErr, keyErr,
		os.WriteFile(k.path("front-proxy-ca.crt"), k.FrontProxy.PEM, 0o600),
		os.WriteFile(k.path("front-proxy.crt"), certPEM, 0o600),
		os.WriteFile(k.path("front-proxy.key"), keyPEM, 0o600))
}

// frontProxyArgs turn on the aggregation layer, as kubeadm and the managed clusters do.
func (k *Kubernetes) frontProxyArgs() []string {
	return []string{
		"--requestheader-client-ca-file=" + k.path("front-proxy-ca.crt"),
		"--requestheader-allowed-names=" + FrontProxyName,
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + k.path("front-proxy.crt"),
		"--proxy-client-key-file=" + k.path("front-proxy.key"),
	}
}
