package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/keyfill/keyfill/hack/cluster"
)

// referringTo returns annotations with a key for each of count secrets, named by format.
func referringTo(format string, count int) annotations {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, "key%d: %s\n", i, fmt.Sprintf(format, i))
	}
	return annotations{"keyfill.io/data": lines.String()}
}

func (f *fixture) vaultReadsOfAll(format string, count int) (reads int) {
	for i := range count {
		reads += f.vaultReads(fmt.Sprintf(format, i))
	}
	return reads
}

func TestLimitOnBytesReadStopsTheReads(t *testing.T) {
	f := capped(t)
	const secrets = 200
	for i := range secrets {
		f.putVault(fmt.Sprint("big/", i), fields{"blob": strings.Repeat("x", 900_000), "small": "s"})
	}
	const limit = "over the limit of 16 MiB read from stores"
	_, err := f.tryCreate(f.secret("many", referringTo("vault:secret/$NS/big/%d#blob", secrets)))
	f.expectRefusal(err, limit)
	// 19 pass the limit, and 16 may be under way then and when the object turns out large.
	if reads := f.vaultReadsOfAll("big/%d", secrets); reads > 19+2*16 {
		t.Errorf("keyfill made %d reads", reads)
	}
	_, err = f.tryCreate(f.secret("folder", annotations{"keyfill.io/from": "vault:secret/$NS/big/*"}))
	f.expectRefusal(err, limit)

	if got := f.create(f.secret("fields", referringTo("vault:secret/$NS/big/%d#small", 18))); len(got.Data) != 18 {
		t.Errorf("a small field of each of 18 large secrets gave %d keys", len(got.Data))
	}
	f.deleteSecret("fields")

	// The cluster kills a keyfill that goes past the chart's memory limit.
	var wg sync.WaitGroup
	refusals := make([]error, 16)
	for i := range refusals {
		wg.Go(func() {
			_, refusals[i] = f.tryCreate(f.secret(fmt.Sprint("many", i), referringTo("vault:secret/$NS/big/%d#blob", secrets)))
		})
	}
	wg.Wait()
	for _, err := range refusals {
		f.expectRefusal(err)
	}
	t.Logf("keyfill's peak: %d MiB", stack.Keyfill.PeakMemory()>>20)
}

func TestFloodOfHangingPollsHoldsUpNoOtherRotation(t *testing.T) {
	flood, modest := capped(t), newFixture(t, cluster.OptedIn())
	const paths = 600
	for i := range paths / 200 {
		flood.create(flood.secret(fmt.Sprint("flood", i), referringTo(fmt.Sprintf("vault:secret/$NS/%d-%%d#a | default x", i), 200)))
	}
	floodReads := func() (reads int) {
		for i := range paths / 200 {
			reads += flood.vaultReadsOfAll(fmt.Sprint(i, "-%d"), 200)
		}
		return reads
	}
	flood.eventually(func() error {
		if reads := floodReads(); reads < 3*paths {
			return fmt.Errorf("the flood's polls are not yet under way, after %d reads", reads)
		}
		return nil
	})
	flood.setVault(vaultHanging)
	before := floodReads()

	modest.putVault("db", fields{"password": value("old")})
	modest.create(modest.secret("db", annotations{"keyfill.io/from": "vault:secret/$NS/db"}))
	modest.awaitRefreshes("db")
	modest.putVault("db", fields{"password": value("new")})
	modest.awaitData("db", fields{"password": value("new")})
	// In one line for all, each of those polls would have come after all of the flood's.
	if reads := floodReads() - before; reads >= paths {
		t.Errorf("%d of the flood's polls went first", reads)
	}
}
