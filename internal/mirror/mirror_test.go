package mirror

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

type partial = metav1.PartialObjectMetadata

func annotated(namespace string, number, size int) *partial {
	return &partial{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: strconv.Itoa(number), Annotations: map[string]string{"a": strings.Repeat("x", size)},
	}}
}

func TestPagesAreBoundedInBytes(t *testing.T) {
	// Small objects come first, so no page can be sized by the one before it.
	const total = 300
	size := func(i int) int {
		switch {
		case i == 130:
			return pageBytes + 1
		case i >= 100 && i < 130:
			return 256 << 10
		}
		return 10
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		from, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		page := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"}}
		for i := from; i < min(from+limit, total); i++ {
			page.Items = append(page.Items, *annotated("ns", i, size(i)))
		}
		if from+limit < total {
			page.Continue = strconv.Itoa(from + limit)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(page) // the client hangs up on a large one
	}))
	defer server.Close()
	client := metadata.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1, WrapTransport: BoundPages}).
		Resource(corev1.SchemeGroupVersion.WithResource("secrets"))

	var next int
	var lastLimit int64
	_, err := Each(t.Context(), func(ctx context.Context, options metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
		page, err := client.List(ctx, options)
		if lastLimit = options.Limit; err == nil && len(page.Items) > 1 && page.Size() > pageBytes {
			t.Errorf("a page of %d bytes was decoded", page.Size())
		}
		return page, err
	}, metav1.ListOptions{}, func(object *partial) {
		if object.Name != strconv.Itoa(next) {
			t.Fatalf("got object %s, want %d", object.Name, next)
		}
		next++
	})
	if err != nil || next != total || lastLimit != pageObjects {
		t.Errorf("visited %d of %d objects and ended on pages of %d, with the error %v", next, total, lastLimit, err)
	}
}

func TestLargeSummariesShareABudget(t *testing.T) {
	s := &summarizer[*metav1.PartialObjectMetadataList, *partial, map[string]string]{Options: Options[*partial, map[string]string]{
		Summarize: (*partial).GetAnnotations, Size: SizeOf, Abridge: func(map[string]string) map[string]string { return nil },
	}}
	s.budget.reset()
	const large = 200 << 10
	flood := func(namespace string) (held int) {
		for i := range 30 {
			held += SizeOf(s.entry(annotated(namespace, i, large), watch.Added).Summary)
		}
		return held
	}
	total := flood("0")
	if total > namespaceBytes || total < namespaceBytes/2 {
		t.Errorf("one namespace holds %d bytes, want nearly %d", total, namespaceBytes)
	}
	if again := flood("0"); again != total {
		t.Errorf("updates of the same objects left %d bytes held, want %d", again, total)
	}
	for i := 1; i < 8; i++ {
		total += flood(fmt.Sprint(i))
	}
	if total > mirrorBytes || total < mirrorBytes/2 {
		t.Errorf("all namespaces hold %d bytes, want nearly %d", total, mirrorBytes)
	}
	if s.entry(annotated("0", 100, 1000), watch.Added).Abridged {
		t.Error("a small summary was abridged")
	}
	if !s.entry(annotated("0", 101, large), watch.Added).Abridged {
		t.Error("a large summary was held past the budget")
	}
	s.entry(annotated("0", 0, large), watch.Deleted)
	if s.entry(annotated("0", 101, large), watch.Modified).Abridged {
		t.Error("a deletion made no room")
	}
}
