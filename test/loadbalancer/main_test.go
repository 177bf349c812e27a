//go:build cluster

package loadbalancer

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"

	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

// inSubnet returns the address of the model's subnet that ends in n.
func inSubnet(m *h.Model, n byte) netip.Addr {
	address := m.Machines().Subnets()[0].Addr().As4()
	address[3] = n
	return netip.AddrFrom4(address)
}

// call makes one request on a new connection, from the host.
func call(ctx context.Context, transport *http.Transport, url string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	return fmt.Errorf("%s answers %s", url, response.Status)
}

// traffic calls a URL ten times a second until its test ends, and times the pauses between answers.
type traffic struct {
	mu      sync.Mutex
	last    time.Time
	longest time.Duration
	answers int
}

func startTraffic(t *testing.T, transport *http.Transport, url string) *traffic {
	t.Helper()
	h.Eventually(t, func() error { return call(t.Context(), transport, url) })
	tr := &traffic{last: time.Now()}
	var calls sync.WaitGroup
	t.Cleanup(calls.Wait)
	calls.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(100 * time.Millisecond) {
			calls.Go(func() {
				if call(t.Context(), transport, url) == nil {
					tr.mu.Lock()
					defer tr.mu.Unlock()
					tr.last, tr.longest, tr.answers = time.Now(), max(tr.longest, time.Since(tr.last)), tr.answers+1
				}
			})
		}
	})
	return tr
}

// longestPause waits until answers flow, and returns the longest time that went by without one.
func (tr *traffic) longestPause(t *testing.T) time.Duration {
	t.Helper()
	read := func() (int, time.Duration) {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		return tr.answers, tr.longest.Round(100 * time.Millisecond)
	}
	before, _ := read()
	h.Eventually(t, func() error {
		if now, _ := read(); now < before+20 {
			return fmt.Errorf("%d answers", now-before)
		}
		return nil
	})
	_, longest := read()
	return longest
}
