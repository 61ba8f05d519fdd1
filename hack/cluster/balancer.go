package cluster

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/wait"
)

// A Balancer stands in for kube-proxy in front of several replicas. It gives each new
// connection to a replica that was ready when last probed, tries no other if
// that fails, and leaves open connections where they are.
type Balancer struct {
	backends []*backend
	accepted atomic.Int64
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

type backend struct {
	address string
	ready   atomic.Bool
}

// StartBalancer listens at address, which is the WebhookAddr of a stopped Keyfill, and balances
// over the replicas. They need not be started yet.
func StartBalancer(address string, replicas ...*Keyfill) (*Balancer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	b := &Balancer{cancel: cancel}
	for _, replica := range replicas {
		to, probe := &backend{address: replica.WebhookAddr}, answersOK("http://"+replica.HealthAddr+"/readyz")
		b.backends = append(b.backends, to)
		b.running.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) { to.ready.Store(probe(ctx) == nil) }, 4*pollInterval)
		})
	}
	b.running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			b.running.Go(func() { b.forward(ctx, conn) })
		}
	})
	return b, nil
}

// Ready returns the addresses that new connections go to.
func (b *Balancer) Ready() []string {
	var addresses []string
	for _, to := range b.backends {
		if to.ready.Load() {
			addresses = append(addresses, to.address)
		}
	}
	return addresses
}

func (b *Balancer) forward(ctx context.Context, client net.Conn) {
	defer client.Close()
	ready := b.Ready()
	if len(ready) == 0 {
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", ready[b.accepted.Add(1)%int64(len(ready))])
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	b.running.Go(func() { _, _ = io.Copy(server, client); hangUp() })
	b.running.Go(func() { _, _ = io.Copy(client, server); hangUp() })
	<-ctx.Done()
}

// Stop closes the port and every connection.
func (b *Balancer) Stop() {
	b.cancel()
	b.running.Wait()
}
