package admit

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func TestPanicIsARefusalThatQuotesNothing(t *testing.T) {
	var log strings.Builder
	ctx := logf.IntoContext(t.Context(), funcr.New(func(_, line string) { log.WriteString(line) }, funcr.Options{Verbosity: 10}))
	response := Webhook("test", func(context.Context, admission.Request) (Verdict, error) {
		panic(errors.New("canary"))
	}).Handle(ctx, admission.Request{})
	text, _ := json.Marshal(response)
	if response.Allowed || response.Result.Code != http.StatusForbidden || strings.Contains(string(text)+log.String(), "canary") ||
		!strings.Contains(log.String(), "admit_test.go") {
		t.Errorf("got %s and the log %s", text, &log)
	}
}

func TestRefusalNeverInvitesFluxToDelete(t *testing.T) {
	if got := Message(errors.New(`key "x is immutable": immutable field`)); strings.Contains(got, "is immutable") || strings.Contains(got, "immutable field") {
		t.Errorf("got %q", got)
	}
}
