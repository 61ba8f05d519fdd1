package certs

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	cmv1 "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	cmmeta "github.com/cert-manager/cert-manager/pkg/apis/meta/v1"
	cmclient "github.com/cert-manager/cert-manager/pkg/client/clientset/versioned/typed/certmanager/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/keyfill/keyfill/hack/cluster"
	"github.com/keyfill/keyfill/hack/cluster/certmanager"
)

func installQuick(t *testing.T) *release {
	t.Helper()
	r := install(t)
	r.schedule.settleDelay, r.schedule.checkEvery = time.Second, 500*time.Millisecond
	r.schedule.trustDelay, r.schedule.retireDelay = 2*time.Second, 3*time.Second
	return r
}

func (r *release) startCertManager(count int, issuer IssuerRef) []*Keeper {
	r.t.Helper()
	r.upgrade("127.0.0.1", "--set", "certs.mode=cert-manager",
		"--set-string", "certs.issuerRef.name="+issuer.Name, "--set-string", "certs.issuerRef.kind="+issuer.Kind)
	return r.joinCertManager(count, issuer)
}

func (r *release) joinCertManager(count int, issuer IssuerRef) []*Keeper {
	r.t.Helper()
	return r.startWith(count, func(opts Options, config *rest.Config) *Keeper {
		m, err := NewCertManager(opts, config, issuer)
		must(r.t, err)
		return m.Keeper
	})
}

func (r *release) awaitReady(keepers []*Keeper) {
	r.t.Helper()
	for _, k := range keepers {
		r.eventually(k.Ready)
	}
}

func (r *release) trusted() bundle {
	r.t.Helper()
	config, err := kube.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(r.t.Context(), r.name, metav1.GetOptions{})
	must(r.t, err)
	_, byAll := bundlesOf(config)
	return byAll
}

// settleIssued waits until every Keeper serves the Secret's certificate, which is not old, and one CA is left.
func (r *release) settleIssued(old *state) (s *state) {
	r.t.Helper()
	r.eventually(func() error {
		secret, err := kube.Client.CoreV1().Secrets(r.name).Get(r.t.Context(), r.name+"-cert-manager", metav1.GetOptions{})
		if err != nil {
			return err
		}
		if s, err = parseIssued(secret.Data, nil, time.Now()); err != nil {
			return err
		}
		if old != nil && s.serving.Leaf.Equal(old.serving.Leaf) {
			return errors.New("the certificate was not replaced")
		}
		for _, k := range r.keepers {
			if cert, err := k.GetCertificate(nil); err != nil {
				return err
			} else if !cert.Leaf.Equal(s.serving.Leaf) {
				return errors.New("a replica serves another certificate")
			}
		}
		if b := r.trusted(); len(b) != 1 {
			return fmt.Errorf("the entries share %d CAs, want 1", len(b))
		}
		_, err = r.inspect(true)
		return errors.Join(err, r.reachable(), CertificateStatus(r.t.Context(), kube.Config, r.name, r.name))
	})
	return s
}

// renew does what "cmctl renew" does.
func (r *release) renew() {
	r.t.Helper()
	certificates := cmclient.NewForConfigOrDie(kube.Config).Certificates(r.name)
	r.eventually(func() error {
		cert, err := certificates.Get(r.t.Context(), r.name, metav1.GetOptions{})
		must(r.t, err)
		// cert-manager writes the Secret first, and the status after.
		if slices.ContainsFunc(cert.Status.Conditions, func(c cmv1.CertificateCondition) bool { return c.Type == cmv1.CertificateConditionIssuing }) {
			return errors.New("cert-manager is still issuing")
		}
		cert.Status.Conditions = append(cert.Status.Conditions, cmv1.CertificateCondition{
			Type: cmv1.CertificateConditionIssuing, Status: cmmeta.ConditionTrue, Reason: "ManuallyTriggered", LastTransitionTime: new(metav1.Now()),
		})
		_, err = certificates.UpdateStatus(r.t.Context(), cert, metav1.UpdateOptions{})
		return err
	})
}

func (r *release) createCA(namespace string) *keyPair {
	r.t.Helper()
	ca, err := issue(caTemplate("company"), nil)
	must(r.t, err)
	secret := newSecret(namespace, r.name+"-company")
	secret.Data = map[string][]byte{"tls.crt": ca.certPEM, "tls.key": ca.keyPEM}
	_, err = kube.Client.CoreV1().Secrets(namespace).Create(r.t.Context(), secret, metav1.CreateOptions{})
	must(r.t, err)
	return ca
}

func (r *release) createIssuer(kind string) {
	r.t.Helper()
	issuer := fmt.Sprintf("apiVersion: cert-manager.io/v1\nkind: %s\nmetadata: {name: company}\nspec: {ca: {secretName: %s-company}}\n", kind, r.name)
	_, err := kube.Kubectl(r.t.Context(), issuer, "create", "--namespace", r.name, "--filename", "-")
	must(r.t, err)
}

func caTemplate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-backdate), NotAfter: time.Now().Add(365 * day),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true,
	}
}

func wantCause(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got error %v, want one with %q", err, cause)
	}
}

func TestCertManager(t *testing.T) {
	cluster.SkipIfShort(t)
	suite := t
	// Every later case needs what this one installs.
	if !t.Run("waits for cert-manager and says why", func(t *testing.T) {
		r := installQuick(t)
		k := r.startCertManager(1, IssuerRef{})[0]
		r.awaitUnready(k, "CRDs are not installed")
		wantCause(t, CertificateStatus(t.Context(), kube.Config, r.name, r.name), "CRDs are not installed")
		certmanager.InstallCRDs(suite, kube)
		wantCause(t, CertificateStatus(t.Context(), kube.Config, r.name, "other"), "there is no Certificate")
		r.awaitUnready(k, "check that cert-manager is running")
		certmanager.Run(suite, kube)
		if s := r.settleIssued(nil); !k.NotAfter().Equal(s.serving.Leaf.NotAfter) {
			t.Errorf("NotAfter is %s, want %s", k.NotAfter(), s.serving.Leaf.NotAfter)
		}
	}) {
		return
	}

	t.Run("renews and changes issuer with no failed admission", func(t *testing.T) {
		r := installQuick(t)
		old := r.startCertManager(2, IssuerRef{})
		s := r.settleIssued(nil)
		r.dropBundle()
		r.settleIssued(nil)
		r.withoutAFailedAdmission(func() {
			r.renew()
			r.eventually(func() error {
				if len(r.trusted()) < 2 {
					return errors.New("the new certificate is not trusted")
				}
				return nil
			})
			if cert, err := old[0].GetCertificate(nil); err != nil || !cert.Leaf.Equal(s.serving.Leaf) {
				t.Errorf("a replica left the old certificate as soon as the new one was trusted (error: %v)", err)
			}
			old = append(old, r.joinCertManager(1, IssuerRef{})...)
			s = r.settleIssued(s)

			ca := r.createCA("default")
			r.createIssuer("ClusterIssuer")
			r.awaitReady(r.startCertManager(2, IssuerRef{Name: "company", Kind: "ClusterIssuer"}))
			r.stop(old)
			if s = r.settleIssued(s); !s.ca.Leaf.Equal(ca.Leaf) {
				t.Errorf("the entries trust %s, want the issuer's CA", s.ca.Leaf.Subject)
			}
			r.renew()
			r.settleIssued(s)
		})
	})

	t.Run("names the issuer's fault", func(t *testing.T) {
		r := installQuick(t)
		k := r.startCertManager(1, IssuerRef{Name: "company"})[0]
		r.awaitUnready(k, `Issuer "company" does not exist`)
		r.createIssuer("Issuer")
		r.awaitUnready(k, `Issuer "company" is not ready (ErrGetKeyPair`)
		wantCause(t, CertificateStatus(t.Context(), kube.Config, r.name, r.name), "not ready (DoesNotExist: ")
		r.createCA(r.name)
		r.settleIssued(nil)
	})

	t.Run("changes mode both ways with no failed admission", func(t *testing.T) {
		r := installQuick(t)
		r.schedule.retireDelay = 6 * time.Second
		self := r.start(2)
		r.settle(anyState)
		r.withoutAFailedAdmission(func() {
			issued := r.startCertManager(2, IssuerRef{})
			r.awaitReady(issued)
			r.stop(self)
			r.settleIssued(nil)

			r.upgrade("127.0.0.1", "--set", "certs.mode=self")
			r.awaitReady(r.start(2))
			r.stop(issued)
			r.settle(anyState)
		})
	})

	t.Run("leaves a stranger's Certificate", func(t *testing.T) {
		r := installQuick(t)
		theirs := &cmv1.Certificate{ObjectMeta: metav1.ObjectMeta{Name: r.name}}
		theirs.Spec = cmv1.CertificateSpec{SecretName: "theirs", CommonName: "theirs", IssuerRef: cmmeta.IssuerReference{Name: "theirs"}}
		_, err := cmclient.NewForConfigOrDie(kube.Config).Certificates(r.name).Create(t.Context(), theirs, metav1.CreateOptions{})
		must(t, err)
		r.awaitUnready(r.startCertManager(1, IssuerRef{})[0], "will not overwrite it")
	})
}

func TestWhatIsTrustedOfAnIssuedCertificate(t *testing.T) {
	root, err := issue(caTemplate("root"), nil)
	must(t, err)
	other, err := issue(caTemplate("other"), nil)
	must(t, err)
	middle, err := issue(caTemplate("middle"), root)
	must(t, err)
	hosts := []string{"keyfill.keyfill.svc"}
	leaf, err := newServing(middle, hosts, time.Now(), day)
	must(t, err)
	chain := slices.Concat(leaf.certPEM, middle.certPEM)

	for name, c := range map[string]struct {
		crt, ca []byte
		want    *keyPair
	}{
		"the root":                {chain, root.certPEM, root},
		"one of several roots":    {chain, slices.Concat(other.certPEM, root.certPEM), root},
		"no ca.crt":               {chain, nil, middle},
		"a wrong ca.crt":          {chain, other.certPEM, middle},
		"no ca.crt, and no chain": {leaf.certPEM, nil, leaf},
	} {
		s, err := parseIssued(map[string][]byte{"tls.crt": c.crt, "tls.key": leaf.keyPEM, "ca.crt": c.ca}, hosts, time.Now())
		if err != nil || !s.ca.Leaf.Equal(c.want.Leaf) {
			t.Errorf("%s: %s is not what is trusted (error: %v)", name, c.want.Leaf.Subject, err)
		}
	}

	data := map[string][]byte{"tls.crt": chain, "tls.key": leaf.keyPEM}
	_, err = parseIssued(data, []string{"elsewhere"}, time.Now())
	wantCause(t, err, "does not name all of elsewhere")
	_, err = parseIssued(data, hosts, time.Now().Add(2*day))
	wantCause(t, err, "expired")
	data["tls.key"] = other.keyPEM
	_, err = parseIssued(data, hosts, time.Now())
	wantCause(t, err, "not a certificate and its key")
}

func TestABadIssuerRefIsRefused(t *testing.T) {
	_, err := NewCertManager(Options{}, &rest.Config{}, IssuerRef{Kind: "ClusterIssuer"})
	wantCause(t, err, "no name")
	_, err = NewCertManager(Options{}, &rest.Config{}, IssuerRef{Name: "company", Kind: "AWSPCAIssuer"})
	wantCause(t, err, "set certs.issuerRef.group")
}
