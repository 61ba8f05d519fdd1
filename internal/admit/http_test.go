package admit

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func reviewOf(t *testing.T, kind, namespace string, size int) []byte {
	t.Helper()
	text, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			UID: "uid", Kind: metav1.GroupVersionKind{Kind: kind}, Namespace: namespace,
			Object: runtime.RawExtension{Raw: []byte(`{"a":"` + strings.Repeat("x", size) + `"}`)},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	return text
}

type countedReader struct {
	*bytes.Reader
	total *atomic.Int64
}

func (c countedReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.total.Add(int64(n))
	return n, err
}

func TestHugeRequestsWaitOnlyForTheirOwnNamespace(t *testing.T) {
	for kind, admitted := range map[string]bool{"Secret": false, "Pod": false, "Deployment": true} {
		synctest.Test(t, func(t *testing.T) {
			var running, read, overloads atomic.Int64
			hook := Webhook("test", func(_ context.Context, req admission.Request) (Verdict, error) {
				if req.Namespace == "greedy" {
					running.Add(1)
					time.Sleep(time.Minute)
				}
				return Verdict{}, nil
			})
			send := func(text []byte) *admissionv1.AdmissionResponse {
				request, recorder := httptest.NewRequest(http.MethodPost, "/", countedReader{bytes.NewReader(text), &read}), httptest.NewRecorder()
				request.ContentLength = int64(len(text))
				hook.ServeHTTP(recorder, request)
				if kind == "Pod" && recorder.Code == http.StatusInternalServerError && strings.Contains(recorder.Body.String(), "too many requests") {
					overloads.Add(1)
					return nil
				}
				var review admissionv1.AdmissionReview
				if json.Unmarshal(recorder.Body.Bytes(), &review) != nil || review.Kind != "AdmissionReview" || review.Response.UID != "uid" {
					t.Errorf("got the answer %s", recorder.Body)
					return &admissionv1.AdmissionResponse{}
				}
				if kind != "Pod" && strings.Contains(recorder.Body.String(), "too many requests") && review.Response.Allowed == admitted {
					overloads.Add(1)
				}
				return review.Response
			}
			var wg sync.WaitGroup
			huge := reviewOf(t, kind, "greedy", 2<<20-1<<10)
			for range 20 {
				wg.Go(func() { send(huge) })
			}
			synctest.Wait()
			if running.Load() != 4 || read.Load() > 9<<20 {
				t.Errorf("%s: %d requests of 2 MiB run at once, want 4; and %d bytes were read", kind, running.Load(), read.Load())
			}
			if !send(reviewOf(t, kind, "modest", 100<<10)).Allowed {
				t.Errorf("%s: another namespace was refused", kind)
			}
			if wg.Wait(); overloads.Load() != 16 {
				t.Errorf("%s: %d of the 16 that waited were told why, with allowed=%v", kind, overloads.Load(), admitted)
			}
		})
	}
}

func TestBodyThatIsNoReviewIsABadRequest(t *testing.T) {
	hook := Webhook("test", func(context.Context, admission.Request) (Verdict, error) { return Verdict{}, nil })
	for name, text := range map[string][]byte{
		"empty": nil, "no request": []byte("{}"), "long garbage": bytes.Repeat([]byte("["), 2*headBytes),
		"cut short": reviewOf(t, "Secret", "ns", 4*headBytes)[:2*headBytes], "too long": reviewOf(t, "Secret", "ns", maxReview),
	} {
		recorder := httptest.NewRecorder()
		hook.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/", iotest.HalfReader(bytes.NewReader(text))))
		if recorder.Code != http.StatusBadRequest {
			t.Errorf("%s: got status %d", name, recorder.Code)
		}
	}
}
