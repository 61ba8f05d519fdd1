package certs

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	cmv1 "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	cmmeta "github.com/cert-manager/cert-manager/pkg/apis/meta/v1"
	cmclient "github.com/cert-manager/cert-manager/pkg/client/clientset/versioned/typed/certmanager/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// IssuerRef names the cert-manager issuer that signs the certificate. Kind defaults to Issuer and
// Group to cert-manager.io. With no Name, keyfill keeps a self-signed Issuer of its own.
type IssuerRef struct{ Name, Kind, Group string }

// A CertManager is a Keeper whose certificate comes from cert-manager.
//
// cert-manager replaces a certificate and its CA in one write. So each replica adds the new CA to
// the entries, goes on serving the old certificate from memory, and changes over later.
type CertManager struct {
	*Keeper
	client     cmclient.CertmanagerV1Interface
	issuer     cmmeta.IssuerReference
	ownsIssuer bool

	// Only Start's goroutine uses these.
	issuerAgreed time.Time // when the Certificate last named this replica's issuer
	lastAsked    time.Time // when this replica last wrote the Certificate
	caSince      time.Time // when this replica first saw the Secret's present CA
}

// NewCertManager returns a CertManager. It does nothing until Start, and needs no CRD until then.
func NewCertManager(opts Options, config *rest.Config, issuer IssuerRef) (*CertManager, error) {
	ref := withDefaults(cmmeta.IssuerReference{Name: cmp.Or(issuer.Name, opts.Name+"-self-signed"), Kind: issuer.Kind, Group: issuer.Group})
	builtIn := ref.Group == cmv1.SchemeGroupVersion.Group
	switch {
	case issuer.Name == "" && (!builtIn || ref.Kind != cmv1.IssuerKind):
		return nil, errors.New("the issuer has a kind or a group but no name; set certs.issuerRef.name (--issuer-name)")
	case builtIn && ref.Kind != cmv1.IssuerKind && ref.Kind != cmv1.ClusterIssuerKind:
		return nil, fmt.Errorf("cert-manager has no issuer of kind %q; use Issuer or ClusterIssuer, or set certs.issuerRef.group (--issuer-group)", ref.Kind)
	}
	client, err := newClient(config)
	if err != nil {
		return nil, err
	}
	m := &CertManager{client: client, issuer: ref, ownsIssuer: issuer.Name == ""}
	m.Keeper = &Keeper{opts: opts, schedule: defaultSchedule, secretName: opts.Name + issuedSuffix, sync: m.syncIssued}
	return m, nil
}

func newClient(config *rest.Config) (cmclient.CertmanagerV1Interface, error) {
	config = rest.CopyConfig(config)
	config.ContentType, config.AcceptContentTypes = "application/json", "" // custom resources have no protobuf
	client, err := cmclient.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("making a cert-manager client: %w", err)
	}
	return client, nil
}

func withDefaults(ref cmmeta.IssuerReference) cmmeta.IssuerReference {
	ref.Kind, ref.Group = cmp.Or(ref.Kind, cmv1.IssuerKind), cmp.Or(ref.Group, cmv1.SchemeGroupVersion.Group)
	return ref
}

// syncIssued brings the Certificate, then the entries' bundles, then the served certificate up to date.
// No fault of cert-manager's keeps it from serving a certificate that is still good.
func (m *CertManager) syncIssued(ctx context.Context) error {
	registered, v, err := m.readEntries(ctx)
	if err != nil {
		return err
	}
	certificateErr := m.keepCertificate(ctx, v)
	secretErr := m.readIssued(ctx, v)
	if m.remembered == nil {
		return cmp.Or(certificateErr, secretErr)
	}
	serveErr := m.trustAndServe(ctx, registered, v, secretErr == nil)
	if errors.Is(serveErr, errSettling) {
		return cmp.Or(certificateErr, secretErr, serveErr)
	}
	return errors.Join(cmp.Or(certificateErr, secretErr), serveErr)
}

// readIssued remembers what the Secret holds, if that can be served.
func (m *CertManager) readIssued(ctx context.Context, v view) error {
	id := m.opts.Namespace + "/" + m.secretName
	secret, err := m.opts.Client.CoreV1().Secrets(m.opts.Namespace).Get(ctx, m.secretName, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("reading Secret %s, which cert-manager writes: %w", id, err)
	}
	issued, err := parseIssued(secret.Data, v.hosts, time.Now())
	if err != nil {
		return fmt.Errorf("cannot serve from Secret %s: %w; delete it to have cert-manager issue it again", id, err)
	}
	if m.remembered == nil || !m.remembered.ca.Leaf.Equal(issued.ca.Leaf) {
		m.caSince = v.now
	}
	m.remembered = issued
	return nil
}

// trustAndServe removes a CA only if current says that the remembered certificate is the Secret's.
func (m *CertManager) trustAndServe(ctx context.Context, registered registrations, v view, current bool) error {
	latest, served := m.remembered, m.served.Load()
	want := v.injected.with(latest.ca.Leaf)
	if current && v.now.Sub(m.caSince) >= m.schedule.trustDelay+m.schedule.retireDelay {
		want = bundle{latest.ca.Leaf}.with(m.lateGuests(v, latest)...)
	}
	if served != nil {
		want = want.with(served.ca.Leaf)
	}
	if len(want) == len(v.injected) && len(want.with(v.injected...)) == len(want) {
		want = v.injected // the order is no reason to write
	}
	if err := m.inject(ctx, &registered, want); err != nil {
		return err
	}
	v, err := m.observe(registered)
	if err != nil {
		return err
	}
	switch {
	case served == nil && len(want) > 1 && !v.hasTrusted(latest.ca, m.schedule.settleDelay):
		return errSettling // other replicas can answer until then
	case served == nil && !latest.lasts(v.now, 0),
		served != nil && served.works(v) && !served.serving.Leaf.Equal(latest.serving.Leaf) &&
			v.now.Sub(latest.serving.Leaf.NotBefore) < m.schedule.settleDelay:
		return errSettling // cert-manager does not backdate, and clocks differ
	}
	m.serve(v)
	return nil
}

// lateGuests returns the CAs that joined the entries within retireDelay, as that of mode self does in a change of mode.
func (m *CertManager) lateGuests(v view, latest *state) bundle {
	var guests bundle
	for _, ca := range v.injected {
		since, seen := v.trust[string(ca.Raw)]
		if !ca.Equal(latest.ca.Leaf) && (!seen || v.now.Sub(since) < m.schedule.retireDelay) {
			guests = append(guests, ca)
		}
	}
	return guests
}

// parseIssued finds the certificate to trust: the one in ca.crt that the chain leads to or, since
// many issuers give no ca.crt, the last of the chain itself. The state's CA has no key.
func parseIssued(data map[string][]byte, hosts []string, now time.Time) (*state, error) {
	serving, err := parseKeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	if err != nil { // left out, because it can quote the text
		return nil, errors.New("tls.crt and tls.key are not a certificate and its key")
	}
	if !serving.covers(hosts) {
		return nil, fmt.Errorf("tls.crt does not name all of %s", strings.Join(hosts, ", "))
	}
	if now.Before(serving.Leaf.NotBefore) {
		now = serving.Leaf.NotBefore
	}
	chain := bundle{serving.Leaf}.with(parseBundle(serving.certPEM)...)
	var paths [][]*x509.Certificate
	for _, roots := range []bundle{parseBundle(data[caCertKey]), chain[len(chain)-1:]} {
		paths, err = serving.Leaf.Verify(x509.VerifyOptions{Roots: roots.pool(), Intermediates: chain[1:].pool(), CurrentTime: now})
		if err == nil {
			root := paths[0][len(paths[0])-1]
			return &state{ca: &keyPair{Certificate: tls.Certificate{Leaf: root}}, serving: serving}, nil
		}
	}
	return nil, fmt.Errorf("the API server would refuse tls.crt: %w", err)
}

func (b bundle) pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range b {
		pool.AddCert(cert)
	}
	return pool
}
