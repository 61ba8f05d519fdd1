package manifest

import (
	"testing"

	"github.com/keyfill/keyfill/internal/proptest"
)

func TestMain(m *testing.M) {
	proptest.Seed(1000)
	m.Run()
}
