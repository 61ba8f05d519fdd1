package main

import (
	"context"
	"fmt"
)

// hop compares the default route, through the API server's aggregator, with direct calls to the same process.
func (b *bench) hop(ctx context.Context) error {
	const rounds, warmUp, creates = 3, 20, 150
	if err := b.seed(ctx, "hop", paths, "x"); err != nil {
		return err
	}
	single, burst := map[string]*timings{"any": {}, "aggregated": {}}, map[string]*timings{"any": {}, "aggregated": {}}
	for range rounds {
		for _, callers := range []string{"any", "aggregated"} { // the default last, for the scenarios that follow
			if err := b.route(ctx, callers); err != nil {
				return err
			}
			var took timings
			for i := range warmUp + creates {
				if err := took.time(func() error { return b.create(ctx, filledNamespace, fmt.Sprint("one", i), inVault("hop", 0)) }); err != nil {
					return err
				}
			}
			*single[callers] = append(*single[callers], took[warmUp:]...)
			err := burst[callers].time(func() error {
				return each(ctx, secrets, func(ctx context.Context, i int) error {
					return b.create(ctx, filledNamespace, fmt.Sprint("s", i), inVault("hop", i%paths))
				})
			})
			if err != nil {
				return err
			}
			if err := b.clear(ctx, filledNamespace); err != nil {
				return err
			}
		}
	}
	for _, row := range []struct {
		what string
		took map[string]*timings
	}{{"one cached create", single}, {"1,000 Secrets", burst}} {
		direct, proxied := row.took["any"].median(), row.took["aggregated"].median()
		report(row.what, "%.2f ms direct, %.2f ms through the APIService: %+.0f%%", direct, proxied, 100*(proxied/direct-1))
	}
	return nil
}

// route waits until the API server's own count of direct calls shows that it has changed over.
func (b *bench) route(ctx context.Context, callers string) error {
	if err := b.keyfill.Upgrade(ctx, "", "--set", "webhook.callers="+callers); err != nil {
		return err
	}
	if err := b.unbindPolicies(ctx); err != nil {
		return err
	}
	direct := func() (float64, error) {
		page, err := b.kube.Client.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
		return sum(string(page), "rest_client_requests_total", `host="keyfill.keyfill.svc:`), err
	}
	return await(ctx, func(ctx context.Context) (bool, error) {
		before, err := direct()
		if err != nil || b.kube.CallsKeyfill(ctx) != nil {
			return false, err
		}
		after, err := direct()
		return (after > before) == (callers == "any"), err
	})
}
