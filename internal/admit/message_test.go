package admit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	admissionv1 "k8s.io/api/admission/v1"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func TestRefusalsWarningsAndTheLogAreShort(t *testing.T) {
	long := strings.Repeat("é", 50_000)
	problems := slices.Repeat([]error{errors.New("subject " + long + " fix")}, 1000)
	var log strings.Builder
	ctx := logf.IntoContext(t.Context(), funcr.New(func(_, line string) { log.WriteString(line) }, funcr.Options{}))
	response := Webhook("test", func(context.Context, admission.Request) (Verdict, error) {
		return Verdict{}, errors.Join(problems...)
	}).Handle(ctx, admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{Name: long}})

	for _, said := range [][]string{strings.Split(response.Result.Message, "\n"), Warnings(problems...)} {
		if len(said) != 21 || len(said[0]) > 1100 || !strings.Contains(said[0], "subject é") || !strings.HasSuffix(said[0], "é fix") {
			t.Errorf("got %d lines, the first of %d bytes: %.100s", len(said), len(said[0]), said[0])
		}
	}
	if log.Len() == 0 || log.Len() > 3<<10 {
		t.Errorf("logged %d bytes", log.Len())
	}
}

func TestTwoWrappedCausesAreOneFailure(t *testing.T) {
	if got, want := Message(fmt.Errorf("%w: reading: %w", io.ErrNoProgress, io.EOF)), io.ErrNoProgress.Error()+": reading: EOF"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
