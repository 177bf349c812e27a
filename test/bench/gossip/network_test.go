package gossip

import (
	"bytes"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	loss = 0.05
	// A delay is whole milliseconds, so that many units have work at the same
	// instant of the virtual clock, and all cores are of use.
	minDelay, maxDelay = 1, 5
	mtu                = 1500
	udpHeaders         = 28
	// socketQueue is how many packets or connections wait for a unit.
	socketQueue = 128
)

// network joins ports. It has two sides, which a cut keeps apart.
type network struct {
	cut atomic.Bool
	// jumbo lets packets over the MTU through.
	jumbo atomic.Bool
	// bytes and packets count what is sent, lost or not. packets is UDP alone.
	bytes, packets atomic.Int64

	mu    sync.Mutex
	dice  *rand.Rand
	ports map[string]*port
}

func newNetwork(seed uint64) *network {
	return &network{dice: rand.New(rand.NewPCG(seed, 0)), ports: map[string]*port{}}
}

func (n *network) pick(among int) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.dice.IntN(among)
}

func (n *network) delay() time.Duration {
	return time.Duration(minDelay+n.pick(maxDelay-minDelay+1)) * time.Millisecond
}

func (n *network) loses() bool { return n.pick(1000) < 1000*loss }

// port is one unit's memberlist.Transport.
type port struct {
	*network
	addr    netip.AddrPort
	side    int
	inbound chan *memberlist.Packet
	streams chan net.Conn
}

func (n *network) listen(addr netip.AddrPort, side int) *port {
	p := &port{network: n, addr: addr, side: side, inbound: make(chan *memberlist.Packet, socketQueue), streams: make(chan net.Conn, socketQueue)}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ports[addr.String()] = p
	return p
}

// reach is nil if nothing listens at addr, or the cut is in the way.
func (p *port) reach(addr string) *port {
	p.mu.Lock()
	defer p.mu.Unlock()
	if to := p.ports[addr]; to != nil && (to.side == p.side || !p.cut.Load()) {
		return to
	}
	return nil
}

func (p *port) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return p.addr.Addr().AsSlice(), int(p.addr.Port()), nil
}

func (p *port) PacketCh() <-chan *memberlist.Packet { return p.inbound }

func (p *port) StreamCh() <-chan net.Conn { return p.streams }

func (p *port) Shutdown() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.ports, p.addr.String())
	return nil
}

func (p *port) WriteTo(b []byte, addr string) (time.Time, error) {
	p.packets.Add(1)
	p.bytes.Add(int64(len(b) + udpHeaders))
	if to := p.reach(addr); to != nil && (len(b)+udpHeaders <= mtu || p.jumbo.Load()) && !p.loses() {
		b = bytes.Clone(b)
		time.AfterFunc(p.delay(), func() {
			select {
			case to.inbound <- &memberlist.Packet{Buf: b, From: net.UDPAddrFromAddrPort(p.addr), Timestamp: time.Now()}:
			default:
			}
		})
	}
	return time.Now(), nil
}
