package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// raceLog begins the name of each report. The race detector adds a dot and the process's id.
const raceLog = "data-race"

// collectRaces has every keyfill write its races to dir. An exit status would miss those of a
// replica that is killed, and of a command that is meant to fail.
func collectRaces(dir string) error {
	return os.Setenv("GORACE", fmt.Sprintf("atexit_sleep_ms=0 log_path='%s'", filepath.Join(dir, raceLog)))
}

func reportedRaces(dir string) error {
	files, err := filepath.Glob(filepath.Join(dir, raceLog+".*"))
	for _, file := range files {
		report, readErr := os.ReadFile(file)
		err = errors.Join(err, readErr, fmt.Errorf("keyfill has a data race; %s begins:\n%.8000s", file, report))
	}
	return err
}

// wantedBinary says which build the shared keyfill should be. Its mutex also guards the switch.
var wantedBinary struct {
	sync.Mutex
	plain bool
}

// capped starts a serial test whose keyfill is killed past the chart's memory limit, and so has no race detector.
func capped(t *testing.T) *fixture {
	t.Helper()
	useCappedBinary(t)
	return serial(t)
}

// useCappedBinary comes before a serial test's first fixture.
func useCappedBinary(t *testing.T) {
	want := func(plain bool) {
		wantedBinary.Lock()
		defer wantedBinary.Unlock()
		wantedBinary.plain = plain
	}
	want(true)
	t.Cleanup(func() { want(false) })
}

// switchBinary restarts the shared keyfill if it is not the wanted build. Each new fixture calls
// it, so capped tests in a row share one restart.
func switchBinary(ctx context.Context) error {
	wantedBinary.Lock()
	defer wantedBinary.Unlock()
	binary := stack.Binary
	if wantedBinary.plain {
		binary = stack.PlainBinary
	}
	if stack.Keyfill.Binary == binary {
		return nil
	}
	stack.Keyfill.Binary = binary
	return errors.Join(stack.Keyfill.Stop(), stack.Keyfill.Start(ctx))
}

func TestAReportedRaceFailsTheSuite(t *testing.T) {
	dir := t.TempDir()
	if err := reportedRaces(dir); err != nil {
		t.Errorf("with no report: got %v", err)
	}
	if err := os.WriteFile(filepath.Join(dir, raceLog+".123"), []byte("WARNING: DATA RACE"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := reportedRaces(dir); err == nil || !strings.Contains(err.Error(), "WARNING: DATA RACE") {
		t.Errorf("got %v, want the report", err)
	}
}
