package apiproxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"coven/shared/pki"
	"coven/shared/waiting"
)

const (
	probeEvery   = time.Second
	probeTimeout = 2 * time.Second
	// openingProbeEvery holds while clients wait for the first backend.
	openingProbeEvery = 150 * time.Millisecond
	// strikes is how many probes in a row fail before a backend's connections are cut.
	strikes = 2
)

type backend struct {
	addr   netip.AddrPort
	ready  atomic.Bool
	life   context.Context
	retire context.CancelFunc

	mu      sync.Mutex
	current context.Context
	cancel  context.CancelFunc
}

func newBackend(ctx context.Context, addr netip.AddrPort) *backend {
	b := &backend{addr: addr}
	b.life, b.retire = context.WithCancel(ctx)
	b.current, b.cancel = context.WithCancel(b.life)
	return b
}

// connections ends when the connections now open to the backend are to be cut.
func (b *backend) connections() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.current
}

func (b *backend) cut() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cancel()
	b.current, b.cancel = context.WithCancel(b.life)
}

// watch probes a backend. Clients keep one connection for all their requests
// and would wait minutes on a dead server, so its connections are cut, but only
// when there is a better place for them.
func (p *proxy) watch(b *backend) {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: pki.Source(p.trusted).TLS(pki.ServerName)}}
	defer client.CloseIdleConnections()
	for failures := 0; ; {
		err := Probe(b.life, client, b.addr.String())
		if was := b.ready.Swap(err == nil); was && err != nil && b.life.Err() == nil {
			p.log.Warn("backend is not ready", "address", b.addr, "error", err)
		} else if !was && err == nil {
			p.log.Info("backend is ready", "address", b.addr)
		}
		if failures++; err == nil {
			failures = 0
			p.open()
		}
		if _, other := p.candidates(); other && failures >= strikes {
			b.cut()
		}
		pause := probeEvery
		if p.opening.Err() == nil {
			pause = openingProbeEvery
		}
		if !waiting.Sleep(b.life, pause) {
			return
		}
	}
}

// Probe asks the API server at HOST:PORT whether it is ready.
func Probe(ctx context.Context, client *http.Client, server string) error {
	return ProbeURL(ctx, client, "https://"+server+"/readyz")
}

// ProbeURL asks a health endpoint once, and fails unless it answers 200.
func ProbeURL(ctx context.Context, client *http.Client, url string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	// Reading the body to its end lets the next probe reuse the connection.
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", req.URL.Path, resp.Status)
	}
	return nil
}
