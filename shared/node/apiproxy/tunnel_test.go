package apiproxy

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

func TestTunnelPassesOverDeadMasters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent, refusing, good := netip.MustParseAddrPort("192.0.2.1:1"), netip.MustParseAddrPort("192.0.2.2:1"), netip.MustParseAddrPort("192.0.2.3:1")
		conn, _ := net.Pipe()
		p := proxy{log: slog.New(slog.DiscardHandler), passive: true, dial: func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
			switch to {
			case good:
				return conn, nil
			case silent:
				<-ctx.Done()
			}
			return nil, errors.New("no")
		}}
		p.configure(t.Context(), Config{Backends: []netip.AddrPort{silent, refusing, good}})
		for _, want := range []time.Duration{headStart, 0} {
			began := time.Now()
			if got, _ := p.connect(t.Context()); got != conn || time.Since(began) != want {
				t.Errorf("got %v after %s, want a connection after %s", got, time.Since(began), want)
			}
		}
		p.configure(t.Context(), Config{Backends: []netip.AddrPort{refusing}})
		if got, _ := p.connect(t.Context()); got != nil {
			t.Errorf("got %v from a master that refuses", got)
		}
	})
}
