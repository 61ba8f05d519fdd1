package doctor

import (
	"context"
	"errors"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keyfill/keyfill/webhook/certs"
)

func (d *doctor) checkCertificate(ctx context.Context) []Result {
	in := d.installation
	resolved := in.resolved()
	if resolved == nil {
		return lacksEntries(certificate)
	}
	if in.deploymentErr != nil && !apierrors.IsNotFound(in.deploymentErr) {
		return []Result{certificate.failed(in.deploymentErr)} // it says which mode to check
	}
	certManager := d.usesCertManager(ctx)
	var results []Result
	issuer := "keyfill"
	if certManager {
		issuer = "cert-manager"
		if err := certs.CertificateStatus(ctx, d.config, in.namespace, in.name); err != nil {
			if results = append(results, d.certificateFault(err)); results[0].Status == Finding {
				return results // whatever the Secret lacks follows from this
			}
		}
	}
	end, err := certs.Inspect(ctx, d.client.CoreV1().Secrets(in.namespace), resolved, certManager)
	if err != nil {
		return append(results, d.certificateFault(err))
	}
	return append(results, certificate.ok("issued by %s, trusted by every entry, and valid until %s", issuer, end.Format(time.DateOnly)))
}

// usesCertManager goes by the Deployment, as a change of mode leaves the other mode's objects
// behind. With webhook.url there may be none, and then a ready Certificate decides.
func (d *doctor) usesCertManager(ctx context.Context) bool {
	in := d.installation
	if in.deployment == nil {
		return certs.CertificateStatus(ctx, d.config, in.namespace, in.name) == nil
	}
	return in.hasFlag("--certs", "cert-manager")
}

func (d *doctor) certificateFault(err error) Result {
	if errors.As(err, new(*apierrors.StatusError)) || errors.As(err, new(*url.Error)) {
		return certificate.failed(err)
	}
	return certificate.explained(err.Error(), "see "+d.installation.log())
}
