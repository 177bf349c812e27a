package agent

import (
	"context"
	"log/slog"
	"net"
	"net/http"
)

// Server is an HTTP server that a phase has started.
type Server struct {
	stop  context.CancelFunc
	ended chan struct{}
}

// Serve answers on l beside the passes, until the server is stopped or the daemon ends.
func (j *Jobs) Serve(log *slog.Logger, l net.Listener, handler http.Handler) *Server {
	ctx, stop := context.WithCancel(j.daemon)
	s := &Server{stop: stop, ended: make(chan struct{})}
	j.running.Go(func() {
		defer close(s.ended)
		if err := serveOn(ctx, log, l, handler); err != nil {
			log.Warn(err.Error())
		}
	})
	return s
}

// Stop returns once the port is free.
func (s *Server) Stop() {
	s.stop()
	<-s.ended
}

// Ended reports whether the server no longer serves.
func (s *Server) Ended() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}
