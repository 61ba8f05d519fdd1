package callers

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestOnlyEntriesThatAllCallDirectlyOpenThePort(t *testing.T) {
	calling := func(namespace, name string) admissionv1.MutatingWebhook {
		return admissionv1.MutatingWebhook{ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: namespace, Name: name}}}
	}
	direct, proxied := calling("keyfill", "keyfill"), calling("default", "kubernetes")
	for name, entries := range map[string][]admissionv1.MutatingWebhook{
		"direct": {direct, direct}, "proxied": {proxied, proxied}, "mixed": {direct, proxied}, "none": nil,
	} {
		if got := callsDirectly(&admissionv1.MutatingWebhookConfiguration{Webhooks: entries}); got != (name == "direct") {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestDirectCallsBridgeAChangeOfTheEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &Direct{}
		expect := func(when string, want bool) {
			t.Helper()
			if err := d.Check(httptest.NewRequest(http.MethodPost, "/secrets", nil)); (err == nil) != want {
				t.Errorf("%s: got %v, want answered = %v", when, err, want)
			}
		}
		expect("before the entries are known", false)
		d.set(false)
		expect("with proxied entries", false)
		time.AfterFunc(openWait/2, func() { d.set(true) })
		expect("when the API server sees direct entries first", true)
		d.set(false)
		time.Sleep(closeDelay - time.Second)
		expect("when the API server sees proxied entries last", true)
		d.set(false) // any later edit of the entries
		time.Sleep(time.Second)
		expect("after that", false)
	})
}

func TestAClusterWithNoAggregationLayerIsNamed(t *testing.T) {
	err := parseSettings(&corev1.ConfigMap{Data: map[string]string{"client-ca-file": "another CA"}}).check(httptest.NewRequest(http.MethodPost, "/", nil))
	if err == nil || !strings.Contains(err.Error(), "enable the API server's aggregation layer") {
		t.Errorf("got %v", err)
	}
}
