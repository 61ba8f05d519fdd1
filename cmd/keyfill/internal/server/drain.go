package server

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// drained returns a context that ends some time after s.stopping. Until the API servers have seen
// this replica leave the Service, they still call it.
func (s *server) drained() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.stopping))
	context.AfterFunc(s.stopping, func() {
		s.log.Info("Draining", "for", s.Drain.String())
		time.AfterFunc(s.Drain, cancel)
	})
	return ctx, cancel
}

func (s *server) notDraining(*http.Request) error {
	if s.stopping.Err() != nil {
		return errors.New("shutting down")
	}
	return nil
}

// closingWhileDraining moves API servers off their open connections, which outlive an endpoint.
func (s *server) closingWhileDraining(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.stopping.Err() != nil {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}
