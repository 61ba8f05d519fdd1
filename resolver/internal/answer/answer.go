// Package answer lets the resolver bound how many large answers from stores are in memory. A
// secret's size is not known until it arrives, and decoding takes several times as much.
package answer

import (
	"bytes"
	"context"
	"io"
)

// small is how much of an answer is read without waiting.
const small = 128 << 10

type gateKey struct{}

// WithGate has Read call wait before it reads on into a large answer.
func WithGate(ctx context.Context, wait func() error) context.Context {
	return context.WithValue(ctx, gateKey{}, wait)
}

// Read returns at most limit bytes of body.
func Read(ctx context.Context, body io.Reader, limit int64) ([]byte, error) {
	body = io.LimitReader(body, limit)
	head, err := io.ReadAll(io.LimitReader(body, small))
	if err != nil || len(head) < small {
		return head, err
	}
	if wait, ok := ctx.Value(gateKey{}).(func() error); ok {
		if err := wait(); err != nil {
			return nil, err
		}
	}
	return io.ReadAll(io.MultiReader(bytes.NewReader(head), body))
}
