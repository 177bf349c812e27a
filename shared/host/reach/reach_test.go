package reach

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
)

func TestOnlyAnOpenPortAnswers(t *testing.T) {
	// Holding the number on one address keeps others from being given it.
	held, err := new(net.ListenConfig).Listen(t.Context(), "tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	taken := netip.MustParseAddrPort(held.Addr().String())
	free := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.77"), taken.Port())
	ports := []Port{{Address: free}, {UDP: true, Address: free}}

	stop, failures := Listen(t.Context(), append(ports, Port{Address: taken}))
	if want := []Failure{{Port{Address: taken}, "address already in use"}}; fmt.Sprint(failures) != fmt.Sprint(want) {
		t.Errorf("listening: got %v, want %v", failures, want)
	}
	if failures := Try(t.Context(), taken.Addr(), ports); failures != nil {
		t.Errorf("open ports: got %v", failures)
	}
	stop()
	want := []Failure{{ports[0], "connection refused"}, {ports[1], "connection refused"}}
	if failures := Try(t.Context(), taken.Addr(), ports); fmt.Sprint(failures) != fmt.Sprint(want) {
		t.Errorf("closed ports: got %v, want %v", failures, want)
	}
}
