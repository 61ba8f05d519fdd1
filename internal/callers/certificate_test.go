package callers

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func selfSigned(t *testing.T, name string) tls.Certificate {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

func TestOnlyTheNamedClientIsAnswered(t *testing.T) {
	apiServer, kubelet, impostor := selfSigned(t, "api-server"), selfSigned(t, "kubelet"), selfSigned(t, "api-server")
	var bundle []byte
	for _, trusted := range []tls.Certificate{apiServer, kubelet} {
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: trusted.Certificate[0]})...)
	}
	file := filepath.Join(t.TempDir(), "ca.crt")
	if err := os.WriteFile(file, bundle, 0o600); err != nil {
		t.Fatal(err)
	}
	allowed, err := LoadClientCertificate(file, "api-server")
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(Check(allowed.Check).Guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	server.TLS = &tls.Config{}
	allowed.ConfigureTLS(server.TLS)
	server.StartTLS()
	defer server.Close()

	for name, presented := range map[string][]tls.Certificate{"api-server": {apiServer}, "kubelet": {kubelet}, "impostor": {impostor}, "nobody": nil} {
		transport := server.Client().Transport.(*http.Transport).Clone()
		transport.TLSClientConfig.Certificates = presented
		answered := false
		if response, err := (&http.Client{Transport: transport}).Get(server.URL); err == nil {
			answered = response.StatusCode == http.StatusOK
			_ = response.Body.Close()
		}
		if answered != (name == "api-server") {
			t.Errorf("%s: answered = %v", name, answered)
		}
	}
}
