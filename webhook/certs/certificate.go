package certs

import (
	"context"
	"fmt"
	"net"
	"slices"

	cmv1 "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const maxCommonName = 64

// keepCertificate makes the Certificate ask for the entries' hosts, and returns why it is not ready.
func (m *CertManager) keepCertificate(ctx context.Context, v view) error {
	if m.ownsIssuer {
		if err := m.keepIssuer(ctx); err != nil {
			return err
		}
	}
	certificates := m.client.Certificates(m.opts.Namespace)
	id := "Certificate " + m.opts.Namespace + "/" + m.opts.Name
	cert, err := certificates.Get(ctx, m.opts.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		cert = &cmv1.Certificate{ObjectMeta: m.metadata(m.opts.Name), Spec: cmv1.CertificateSpec{
			Usages:     []cmv1.KeyUsage{cmv1.UsageDigitalSignature, cmv1.UsageKeyEncipherment, cmv1.UsageServerAuth},
			PrivateKey: &cmv1.CertificatePrivateKey{RotationPolicy: cmv1.RotationPolicyAlways},
		}}
	case err != nil:
		return apiError("reading "+id, err)
	case cert.Labels[managedByLabel] != manager:
		return fmt.Errorf("keyfill did not make %s and will not overwrite it; delete it, or install keyfill under another name", id)
	}

	want := m.asking(cert, v)
	if !equality.Semantic.DeepEqual(want.Spec, cert.Spec) && !m.yields(cert, v) {
		if cert.ResourceVersion == "" {
			cert, err = certificates.Create(ctx, want, metav1.CreateOptions{FieldManager: manager})
		} else {
			cert, err = certificates.Update(ctx, want, metav1.UpdateOptions{FieldManager: manager})
		}
		if err != nil {
			return apiError("writing "+id, err)
		}
		m.lastAsked = v.now
		m.opts.Log.Info("Asked cert-manager for a webhook certificate", "hosts", v.hosts, "issuer", cert.Spec.IssuerRef.Name)
	}
	if withDefaults(cert.Spec.IssuerRef) == m.issuer {
		m.issuerAgreed = v.now
	}
	return whyNotReady(ctx, m.client, cert)
}

// yields leaves the Certificate for a while to a replica that knows no APIService, and so asks for
// the API server's name. Each answer would bring a new CA, and this replica would never become ready.
func (m *CertManager) yields(cert *cmv1.Certificate, v view) bool {
	return slices.Contains(cert.Spec.DNSNames, "kubernetes.default.svc") && v.now.Sub(m.lastAsked) < m.schedule.checkEvery &&
		m.remembered != nil && m.remembered.serving.covers(v.hosts)
}

// asking returns a copy of cert with the fields that keyfill decides. Others, such as duration, stay.
func (m *CertManager) asking(cert *cmv1.Certificate, v view) *cmv1.Certificate {
	want := cert.DeepCopy()
	spec := &want.Spec
	spec.SecretName, spec.CommonName, spec.DNSNames, spec.IPAddresses = m.secretName, "", nil, nil
	for _, host := range v.hosts {
		if net.ParseIP(host) != nil {
			spec.IPAddresses = append(spec.IPAddresses, host)
		} else {
			spec.DNSNames = append(spec.DNSNames, host)
		}
	}
	// Some issuers need a common name, and a self-signed certificate needs some subject.
	if len(v.hosts[0]) <= maxCommonName {
		spec.CommonName = v.hosts[0]
	} else if spec.Subject == nil {
		spec.Subject = &cmv1.X509Subject{Organizations: []string{manager}}
	}
	// While an upgrade changes the issuer, an old replica must not change it straight back.
	if spec.IssuerRef.Name == "" || withDefaults(spec.IssuerRef) != m.issuer && v.now.Sub(m.issuerAgreed) >= m.schedule.trustDelay {
		spec.IssuerRef = m.issuer
	}
	return want
}

func (m *CertManager) keepIssuer(ctx context.Context) error {
	issuers := m.client.Issuers(m.opts.Namespace)
	_, err := issuers.Get(ctx, m.issuer.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		issuer := &cmv1.Issuer{ObjectMeta: m.metadata(m.issuer.Name)}
		issuer.Spec.SelfSigned = &cmv1.SelfSignedIssuer{}
		_, err = issuers.Create(ctx, issuer, metav1.CreateOptions{FieldManager: manager})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return apiError("keeping Issuer "+m.opts.Namespace+"/"+m.issuer.Name, err)
	}
	return nil
}

func (m *CertManager) metadata(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: m.opts.Namespace, Name: name, Labels: map[string]string{managedByLabel: manager}}
}
