package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyfill/keyfill/internal/annotation"
)

const (
	// The probe reads no store, so it need not wait out the entry's timeout.
	probeTimeout = 5 * time.Second
	// probeStore is not configured. keyfill's refusal then proves the whole path, and holds no value.
	probeStore = "keyfill-doctor-probe"
	// probeTries bounds the search for a namespace in which the user may create Secrets.
	probeTries = 5

	deniedByKeyfill  = `admission webhook "` + secretsEntry + `" denied the request: `
	failedCallPrefix = `failed calling webhook "` + secretsEntry + `": `

	blockedPath = "let the API server reach keyfill's webhook port: check firewalls and NetworkPolicies, and whether keyfill is overloaded"
)

func (d *doctor) checkAdmission(ctx context.Context) []Result {
	candidates := d.probeNamespaces()
	if len(candidates) == 0 {
		return []Result{admission.notChecked("no namespace has opted in, so there is nowhere to try a dry run", optIn("NAMESPACE"))}
	}
	var results []Result
	for _, namespace := range candidates[:min(len(candidates), probeTries)] {
		result := d.probe(ctx, namespace)
		if result.Status != NotChecked {
			return []Result{result}
		}
		results = append(results, result)
	}
	return results[:1]
}

// probeNamespaces puts the user's own namespace first, unless keyfill is known not to serve it.
func (d *doctor) probeNamespaces() []string {
	own := cmp.Or(d.Namespace, d.HomeNamespace)
	served := d.namespaces.served(d.installation.namespace)
	if _, known := d.namespaces.byName[own]; slices.Contains(served, own) || !known && d.namespaces.err != nil {
		return append([]string{own}, slices.DeleteFunc(served, func(name string) bool { return name == own })...)
	}
	if len(served) == 0 && d.namespaces.err != nil {
		return []string{own}
	}
	return served
}

func (d *doctor) probe(ctx context.Context, namespace string) Result {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := d.client.CoreV1().Secrets(namespace).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "keyfill-doctor-",
		Annotations:  map[string]string{annotation.From: probeStore + ":probe"},
	}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})

	dryRun := "a dry run in namespace " + namespace
	if err == nil {
		if !d.namespaces.serves(namespace, d.installation.namespace) {
			return admission.notChecked(dryRun+" did not reach keyfill, which may not serve it", "give -n a namespace that has opted in")
		}
		return admission.finding(dryRun+" was admitted without keyfill, so Secrets are stored unfilled",
			"correct any other finding first; failing that, "+applyAgain)
	}
	if _, reason, ok := strings.Cut(err.Error(), deniedByKeyfill); ok {
		// A user who may not get Secrets is refused sooner, but by a keyfill that works.
		if strings.Contains(reason, probeStore) || strings.Contains(reason, "may not get Secrets") {
			return admission.ok("keyfill answered %s", dryRun)
		}
		return admission.finding("keyfill could not handle "+dryRun+": "+reason,
			"check that keyfill can reach the API server and has the chart's permissions, and see "+d.installation.log())
	}
	if _, cause, ok := strings.Cut(err.Error(), failedCallPrefix); ok {
		return admission.finding("the API server cannot call keyfill: "+strings.TrimPrefix(cause, "failed to call webhook: "), d.fixForCall(cause))
	}
	if ctx.Err() != nil || apierrors.IsTimeout(err) {
		return admission.finding(fmt.Sprintf("%s got no answer in %s", dryRun, probeTimeout), blockedPath)
	}
	// RBAC, a quota or someone else's webhook came first.
	return admission.notChecked(err.Error(), "give -n a namespace that has opted in, where you may create Secrets")
}

func (d *doctor) fixForCall(cause string) string {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(cause, phrase) })
	}
	in := d.installation
	switch {
	case says("--client-ca", "tls: unknown certificate authority", "tls: bad certificate", "tls: expired certificate"):
		return "make the chart's webhook.clientCA and webhook.clientName fit the API server's client certificate"
	case says("front-proxy", "extension-apiserver-authentication"):
		return "check the API server's --proxy-client-cert-file against its --requestheader-client-ca-file and --requestheader-allowed-names"
	case in.proxied() && says("could not find the requested resource"):
		return "correct any finding about callers, and finish or roll back an upgrade that is under way"
	case says("x509:", "tls:", "root certificates"):
		return `correct any finding about the certificate, or look for "Cannot keep the webhook certificate" in ` + in.log()
	case says("deadline exceeded", "i/o timeout", "handshake timeout", "Client.Timeout", "no route to host"):
		return blockedPath
	case in.outside():
		return "start keyfill serve at that address, or correct the chart's webhook.url"
	}
	return "get a replica of keyfill ready; if one is, " + blockedPath
}
