package model

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/node/apiproxy"
	"coven/shared/waiting"
)

// headStart is how long a master has before the next is tried as well.
const headStart = time.Second

// tunnel is the balancer in front of masters that are reached by SSH. It sends no
// probes, so an idle one logs in nowhere.
type tunnel struct {
	configPath string
	dial       api.Dial
	last       atomic.Pointer[netip.AddrPort]
}

func (t *tunnel) serve(ctx context.Context, l net.Listener) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	for {
		switch client, err := l.Accept(); {
		case err == nil:
			wg.Go(func() { t.forward(ctx, client) })
		case errors.Is(err, net.ErrClosed):
			return nil
		default:
			waiting.Sleep(ctx, pollEvery)
		}
	}
}

func (t *tunnel) forward(ctx context.Context, client net.Conn) {
	defer client.Close()
	// A file that cannot be read names no master, and the client is hung up on.
	config, _ := host.Peek[apiproxy.Config](t.configPath)
	server := t.connect(ctx, config.Backends)
	if server == nil {
		return
	}
	hangUp := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(ctx, hangUp)()
	var wg sync.WaitGroup
	wg.Go(func() { _, _ = io.Copy(server, client); hangUp() })
	_, _ = io.Copy(client, server)
	hangUp()
	wg.Wait()
}

// connect returns a connection to the first master that takes one, or nil. The
// master that last did goes first.
func (t *tunnel) connect(ctx context.Context, masters []netip.AddrPort) net.Conn {
	if last := t.last.Load(); last != nil {
		at := max(slices.Index(masters, *last), 0)
		masters = slices.Concat(masters[at:], masters[:at])
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var winner atomic.Pointer[net.Conn]
	var wg sync.WaitGroup
	for _, master := range masters {
		turn, over := context.WithTimeout(ctx, headStart)
		wg.Go(func() {
			defer over()
			if conn, err := t.dial(ctx, master); err == nil && winner.CompareAndSwap(nil, &conn) {
				t.last.Store(&master)
				cancel()
			} else if err == nil {
				_ = conn.Close() // Nothing was sent on it.
			}
		})
		if <-turn.Done(); ctx.Err() != nil {
			break
		}
	}
	wg.Wait()
	if conn := winner.Load(); conn != nil {
		return *conn
	}
	return nil
}

func dialDirectly(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return (&net.Dialer{Timeout: 2 * headStart}).DialContext(ctx, "tcp", to.String())
}
