// Package apiproxy passes TCP connections on to whichever API servers are
// ready. It does not open TLS, so it holds no credentials.
package apiproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"coven/shared/host"
	"coven/shared/pki"
	"coven/shared/waiting"
)

const (
	reloadEvery = 500 * time.Millisecond
	dialTimeout = time.Second
	// headStart is how long a backend has to take a connection before the next is tried as well.
	headStart = time.Second
	// openingTimeout is how long a proxy that has just started waits for a ready backend.
	// No one client waits longer than holdLimit, which is short of its own limit for a handshake.
	openingTimeout = 30 * time.Second
	holdLimit      = 8 * time.Second
)

// Config is the content of a proxy's file, which it rereads as it runs.
type Config struct {
	Backends []netip.AddrPort `json:"backends"`
	// CA verifies the backends when they are probed.
	CA string `json:"ca"`
}

// Dial opens a connection to a backend.
type Dial func(ctx context.Context, to netip.AddrPort) (net.Conn, error)

type proxy struct {
	log  *slog.Logger
	dial Dial
	// passive is set if backends are not probed. The one that last took a connection then counts as ready.
	passive bool
	wg      sync.WaitGroup
	// opening lasts until the first backend is ready, which calls open. Clients are
	// kept waiting meanwhile: turned away, they would back off for seconds.
	opening context.Context
	open    context.CancelFunc

	mu       sync.Mutex
	ca       string
	backends []*backend
}

// Serve forwards connections from l until ctx ends. If the file at configPath
// goes missing or bad, the last good content stays in force.
func Serve(ctx context.Context, l net.Listener, configPath string, log *slog.Logger) error {
	return (&proxy{log: log, dial: dialDirectly}).serve(ctx, l, configPath, openingTimeout)
}

// ServeVia is Serve for backends that are reached through a tunnel. It sends no
// probes, so an idle proxy keeps no tunnel open.
func ServeVia(ctx context.Context, l net.Listener, configPath string, log *slog.Logger, tunnel Dial) error {
	return (&proxy{log: log, dial: tunnel, passive: true}).serve(ctx, l, configPath, 0)
}

// AwaitBackend returns when a backend takes connections, when ctx ends, or when
// the file at configPath cannot be read, which Serve then reports.
func AwaitBackend(ctx context.Context, configPath string) {
	for {
		config, err := host.Peek[Config](configPath)
		if err != nil || slices.ContainsFunc(config.Backends, func(b netip.AddrPort) bool { return Listens(ctx, b) }) || !waiting.Sleep(ctx, openingProbeEvery) {
			return
		}
	}
}

// Listens reports whether a server takes connections.
func Listens(ctx context.Context, server netip.AddrPort) bool {
	conn, err := dialDirectly(ctx, server)
	return err == nil && conn.Close() == nil
}

func dialDirectly(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", to.String())
}

func (p *proxy) serve(ctx context.Context, l net.Listener, configPath string, timeout time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	p.opening, p.open = context.WithTimeout(ctx, timeout)
	defer p.open()
	defer p.wg.Wait()
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	config, err := host.Peek[Config](configPath)
	if err != nil {
		return errors.Join(err, l.Close())
	}
	p.configure(ctx, config)
	p.wg.Go(func() {
		for waiting.Sleep(ctx, reloadEvery) {
			config, err := host.Peek[Config](configPath)
			if err != nil {
				continue
			}
			// Taking a damaged CA would fail every probe.
			if _, err := pki.AnonymousTLS(config.CA); err == nil {
				p.configure(ctx, config)
			}
		}
	})
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			p.wg.Go(func() { p.forward(ctx, conn) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("cannot accept connections: %w", err)
		default:
			// Out of file descriptors, say: the open connections must live on.
			p.log.Warn("cannot accept a connection", "error", err)
			waiting.Sleep(ctx, reloadEvery)
		}
	}
}

func (p *proxy) configure(ctx context.Context, config Config) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backends = slices.DeleteFunc(p.backends, func(b *backend) bool {
		gone := !slices.Contains(config.Backends, b.addr)
		if gone {
			p.log.Info("drop backend", "address", b.addr)
			b.retire()
		}
		return gone
	})
	p.ca = config.CA
	for _, addr := range config.Backends {
		if !slices.ContainsFunc(p.backends, func(b *backend) bool { return b.addr == addr }) {
			b := newBackend(ctx, addr)
			p.backends = append(p.backends, b)
			if !p.passive {
				p.wg.Go(func() { p.watch(b) })
			}
		}
	}
}

// trusted returns the present CA, which changes during a rotation.
func (p *proxy) trusted() (pki.Credential, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return pki.Credential{CA: p.ca}, nil
}

// candidates lists the ready backends in random order, then the rest: a probe
// can be wrong, and a server that is not ready can still say why.
func (p *proxy) candidates() (all []*backend, anyReady bool) {
	p.mu.Lock()
	all = slices.Clone(p.backends)
	p.mu.Unlock()
	if !p.passive {
		rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	}
	ready := 0
	for i, b := range all {
		if b.ready.Load() {
			all[ready], all[i] = all[i], all[ready]
			ready++
		}
	}
	return all, ready > 0
}

func (p *proxy) forward(ctx context.Context, client net.Conn) {
	defer client.Close()
	waiting.Sleep(p.opening, holdLimit)
	server, b := p.connect(ctx)
	if server == nil {
		return
	}
	hangUp := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(b.connections(), hangUp)()
	// TLS has no use for a half-closed connection, so either end closes both.
	p.wg.Go(func() { _, _ = io.Copy(server, client); hangUp() })
	_, _ = io.Copy(client, server)
	hangUp()
}

// connect returns a connection to the first backend that takes one, or nil.
func (p *proxy) connect(ctx context.Context) (server net.Conn, chosen *backend) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var won atomic.Bool
	var dials sync.WaitGroup
	candidates, _ := p.candidates()
	for _, b := range candidates {
		alone, done := context.WithTimeout(ctx, headStart)
		dials.Go(func() {
			defer done()
			if conn, err := p.dial(ctx, b.addr); err == nil && won.CompareAndSwap(false, true) {
				server, chosen = conn, b
				cancel()
			} else if err == nil {
				_ = conn.Close() // Nothing was sent on it.
			}
		})
		if <-alone.Done(); ctx.Err() != nil {
			break
		}
	}
	dials.Wait()
	if p.passive {
		for _, b := range candidates {
			b.ready.Store(b == chosen)
		}
	}
	return server, chosen
}
