package vault

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// A refuser counts refused logins as Vault does. It is in memory, so that hours can pass.
type refuser struct {
	total, count, highest int
	last                  time.Time
}

func (r *refuser) RoundTrip(req *http.Request) (*http.Response, error) {
	if time.Since(r.last) > 15*time.Minute {
		r.count = 0
	}
	r.total, r.count, r.last = r.total+1, r.count+1, time.Now()
	r.highest = max(r.highest, r.count)
	body := io.NopCloser(strings.NewReader(`{"errors":["invalid role or secret ID"]}`))
	return &http.Response{StatusCode: http.StatusBadRequest, Body: body, Request: req}, nil
}

func TestRefusalsStayBelowTheLockout(t *testing.T) {
	for name, c := range map[string]struct {
		replicas, minutesApart int
		changing               bool
		total                  int
	}{
		"three replicas at once":          {replicas: 3, total: 12},
		"three replicas, staggered":       {replicas: 3, minutesApart: 14, total: 12},
		"two replicas, ever new, all bad": {replicas: 2, changing: true, total: 60}, // two each in every 17 minutes
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, file := &refuser{}, filepath.Join(t.TempDir(), "secret-id")
				replicas := make([]appRole, c.replicas)
				for i := range replicas {
					replicas[i].client = &client{address: &url.URL{Scheme: "http", Host: "127.0.0.1"}, transport: server}
					replicas[i].auth = AppRoleAuth{RoleID: "role", SecretIDFile: file}
				}
				for minute := range 4 * 60 {
					if minute == 0 || c.changing {
						if err := os.WriteFile(file, fmt.Append(nil, minute), 0o600); err != nil {
							t.Fatal(err)
						}
					}
					for i := range replicas {
						if minute < i*c.minutesApart {
							continue
						}
						if _, _, err := replicas[i].login(t.Context()); err == nil || !strings.Contains(err.Error(), "To avoid a lockout") {
							t.Fatalf("minute %d: got %v, want a refusal", minute, err)
						}
					}
					time.Sleep(time.Minute)
				}
				if server.highest >= 5 || server.total != c.total {
					t.Errorf("in four hours: got %d logins and a count of %d, want %d and less than 5", server.total, server.highest, c.total)
				}
			})
		})
	}
}
