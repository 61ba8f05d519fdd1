package callers

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/keyfill/keyfill/internal/aggregation"
	"github.com/keyfill/keyfill/internal/mirror"
)

// keyfill and each API server see a change of the entries at slightly different times.
const (
	closeDelay = 10 * time.Second // for the last API server to stop calling directly
	openWait   = 2 * time.Second  // for keyfill to see what the first one has seen
)

// Direct answers callers that prove nothing, but only while every webhook entry calls keyfill
// directly. It follows the entries and not a flag, because an upgrade changes them at once and the
// Pods one by one: the old Pods would refuse the new route.
type Direct struct {
	entries *mirror.Mirror[bool]
	log     logr.Logger

	mu       sync.Mutex
	open     bool
	closesAt time.Time
}

// NewDirect returns a Direct for the MutatingWebhookConfiguration name. It refuses everyone until it runs.
func NewDirect(client kubernetes.Interface, name string, log logr.Logger) *Direct {
	return &Direct{log: log, entries: mirror.New("mutatingwebhookconfigurations", client.AdmissionregistrationV1().MutatingWebhookConfigurations(),
		mirror.Options[*admissionv1.MutatingWebhookConfiguration, bool]{FieldSelector: "metadata.name=" + name, Summarize: callsDirectly})}
}

func callsDirectly(config *admissionv1.MutatingWebhookConfiguration) bool {
	// Entries that are meant for a client certificate call directly too, and Pods that check one are on their way.
	return len(config.Webhooks) > 0 && !aggregation.InUse(config) && config.Annotations["keyfill.io/callers"] != "clientCertificate"
}

// Start follows the entries until ctx ends.
func (d *Direct) Start(ctx context.Context) error {
	err := d.entries.Subscribe(ctx, func(change mirror.Change[bool]) { d.set(change.After != nil && change.After.Summary) })
	if err == nil {
		d.entries.Run(ctx)
	}
	return err
}

func (d *Direct) set(open bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case open && !d.open:
		d.log.Info(AnyoneWarning)
	case !open && d.open:
		d.closesAt = time.Now().Add(closeDelay)
		d.log.Info("Only the API server will be answered", "after", closeDelay.String())
	}
	d.open = open
}

// Open reports whether anyone is answered now.
func (d *Direct) Open() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.open || time.Now().Before(d.closesAt)
}

// Check is a [Check].
func (d *Direct) Check(r *http.Request) error {
	opened := func(context.Context) (bool, error) { return d.Open(), nil }
	if wait.PollUntilContextTimeout(r.Context(), 20*time.Millisecond, openWait, true, opened) != nil {
		return errors.New("keyfill answers only the API server, through APIService " + aggregation.APIService)
	}
	return nil
}
