package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyfill/keyfill/cmd/keyfill/internal/doctor"
)

func TestDoctorPrintsEachFindingWithItsFix(t *testing.T) {
	var out strings.Builder
	printDiagnosis(&out, doctor.Report{Name: "keyfill", Namespace: "platform", Results: []doctor.Result{
		{Check: "entries", Status: doctor.OK, Message: "fine"},
		{Check: "certificate", Status: doctor.NotChecked, Message: "forbidden"},
		{Check: "secrets", Status: doctor.Finding, Subject: "app/db", Message: "one\n\x1b[2Jtwo", Fix: "this\nthat"},
	}})
	const want = `Installation keyfill, in namespace platform

ok           entries      fine
not checked  certificate  forbidden
finding      secrets      app/db: one
                           [2Jtwo
                          fix: this
                          fix: that

1 finding, 1 ok, 1 not checked
`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &out, want)
	}
}

func TestDoctorShortensALongListOfFindings(t *testing.T) {
	var report doctor.Report
	for range findingsShown + 3 {
		report.Results = append(report.Results, doctor.Result{Check: "secrets", Status: doctor.Finding, Message: "gone"})
	}
	report.Results = append(report.Results, doctor.Result{Check: "labels", Status: doctor.Finding, Message: "unlabelled"})
	var out strings.Builder
	printDiagnosis(&out, report)
	if text := out.String(); strings.Count(text, "gone") != findingsShown || !strings.Contains(text, "unlabelled") || !strings.Contains(text, "the 3 not shown") {
		t.Errorf("got\n%s", text)
	}
}

func TestDoctorTellsMisuseFromAClusterThatRefusesIt(t *testing.T) {
	refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	defer refusing.Close()
	kubeconfig := save(t, filepath.Join(t.TempDir(), "kubeconfig"), fmt.Sprintf(
		"current-context: c\nclusters: [{name: c, cluster: {server: %q}}]\ncontexts: [{name: c, context: {cluster: c}}]\n", refusing.URL))
	for _, c := range []struct {
		args, says string
		status     int
	}{
		{"", "cannot ask the cluster at " + refusing.URL, exitFailure},
		{"--context other", `"other" does not exist`, exitMisuse},
		{"-o yaml", "write json", exitMisuse},
		{"db", "unknown command", exitMisuse},
	} {
		var out, errOut strings.Builder
		root := newRoot()
		root.SetArgs(append([]string{"doctor", "--kubeconfig", kubeconfig}, strings.Fields(c.args)...))
		root.SetOut(&out)
		root.SetErr(&errOut)
		if status := run(t.Context(), root); status != c.status || out.Len() > 0 || !strings.Contains(errOut.String(), c.says) {
			t.Errorf("%q: got status %d and %s%s, want %d and %q", c.args, status, &out, &errOut, c.status, c.says)
		}
	}
}
