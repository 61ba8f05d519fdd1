package deployment_test

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/keyfill/keyfill/hack/cluster"
)

// builds holds the binaries that the tests share.
var builds string

func TestMain(m *testing.M) {
	if cluster.Short() {
		return // every test here runs a program
	}
	// The race detector needs cgo, with which "go install" would compile every dependency once more.
	err := os.Setenv("CGO_ENABLED", "0")
	if err != nil {
		log.Fatal(err)
	}
	if builds, err = os.MkdirTemp("", "keyfill-builds-"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(builds)
	m.Run()
}

var buildCheckout = sync.OnceValues(func() (string, error) { return cluster.BuildKeyfill(context.Background(), builds) })

var buildLastRelease = sync.OnceValues(func() (cluster.Version, error) {
	dir := filepath.Join(builds, "released")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return cluster.Version{}, err
	}
	return cluster.BuildLastRelease(context.Background(), dir)
})

// built returns the checkout's version. An empty Chart stands for the checkout's.
func built(t *testing.T) cluster.Version {
	t.Helper()
	binary, err := buildCheckout()
	must(t, err)
	return cluster.Version{Binary: binary}
}

func lastRelease(t *testing.T) cluster.Version {
	t.Helper()
	version, err := buildLastRelease()
	must(t, err)
	return version
}
