package cluster

import (
	"flag"
	"testing"
)

// Short reports whether this is a test run with -short, which starts no server and no other
// program from .tools. Unlike testing.Short, it can be called from TestMain and outside tests.
func Short() bool {
	if !testing.Testing() {
		return false
	}
	if !flag.Parsed() {
		flag.Parse()
	}
	return testing.Short()
}

// SkipIfShort leaves a test that runs a server or another program out of "make unit".
func SkipIfShort(t testing.TB) {
	t.Helper()
	if Short() {
		t.Skip(`needs a server or another program; "make test" runs it`)
	}
}
