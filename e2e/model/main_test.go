// Package model runs keyfill's real webhooks and loops against an in-memory cluster and stores,
// on the clock of testing/synctest. It needs no server.
package model

import (
	"runtime/debug"
	"testing"

	"github.com/go-logr/logr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
)

func TestMain(m *testing.M) {
	logf.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	// One of them sleeps until after the last error, which may be from another test's clock.
	utilruntime.ErrorHandlers = nil
	debug.SetGCPercent(800) // a world is small, and makes much garbage
	m.Run()
}
