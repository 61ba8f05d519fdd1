package rest

import (
	"compress/gzip"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/keyfill/keyfill/resolver/store"
	"github.com/keyfill/keyfill/resolver/store/internal/remote"
	"github.com/keyfill/keyfill/resolver/store/storetest"
)

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	elsewhere := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a credential was sent to another address")
	}))
	for _, status := range []int{301, 302, 303, 307, 308} {
		client := NewClient(serve(t, http.RedirectHandler(elsewhere, status)), remote.Trust{})
		_, err := client.Send(t.Context(), Request{Method: http.MethodPost, Target: "/login", Body: storetest.Canary})
		storetest.WantError(t, err, store.ErrUnavailable, "redirect")
	}
}

func TestAnswersAreBoundedAfterDecompression(t *testing.T) {
	send := func(size int) (Answer, error) {
		address := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			_, _ = zipped.Write(make([]byte, size))
			_ = zipped.Close()
		}))
		return NewClient(address, remote.Trust{}).Send(t.Context(), Request{Method: http.MethodGet})
	}
	if a, err := send(maxAnswer); err != nil || len(a.Body) != maxAnswer {
		t.Errorf("at the limit: got %d bytes, %v", len(a.Body), err)
	}
	_, err := send(maxAnswer + 1)
	storetest.WantError(t, err, store.ErrUnavailable, "larger than 16 MiB")
}

func TestBadCredentialFiles(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	_, err := ReadCredential(file)
	storetest.WantError(t, err, store.ErrUnavailable, "cannot read", file)
	for _, content := range []string{"", "\n", storetest.Canary + "\nsecond", `{"apikey": "` + storetest.Canary + `"}`} {
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := ReadCredential(file)
		storetest.WantError(t, err, store.ErrUnavailable, "one token or key", file)
	}
}
