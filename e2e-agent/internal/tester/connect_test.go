package tester

import (
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

func TestABusyAPIServerIsWaitedFor(t *testing.T) {
	servers, errBusy := []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:6443")}, errors.New("busy")
	for busy, want := range map[time.Duration]error{apiReadyTimeout / 2: nil, 2 * apiReadyTimeout: errBusy} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			_, err := awaitReady(t.Context(), servers, func(netip.AddrPort) error {
				if time.Since(began) < busy {
					return errBusy
				}
				return nil
			})
			if !errors.Is(err, want) {
				t.Errorf("busy for %s: got %v, want %v", busy, err, want)
			}
		})
	}
}
