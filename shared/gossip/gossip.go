// Package gossip carries a relation.Store's ledger and records between units,
// on memberlist.
//
// A small record is gossiped whole. For a large one, or a ledger, a notice is
// gossiped, and those who lack it fetch it over TCP. Both are only shortcuts:
// the periodic exchange of digests is enough to make all stores agree.
package gossip

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"golang.org/x/time/rate"

	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/waiting"
)

// KeyBytes is the length of a gossip key.
const KeyBytes = 32

// Config describes one member of a model's gossip pool.
type Config struct {
	Unit  ledger.Unit
	Bind  netip.AddrPort
	Key   []byte
	Store *relation.Store
	Log   *slog.Logger
	// Locate returns where the holder of a grant gossips.
	Locate func(ledger.Grant) netip.AddrPort
	Timing Timing
	// Adjust, if set, has the last word on memberlist's settings. A simulation puts in its Transport.
	Adjust func(*memberlist.Config)
}

// Timing holds the protocol's intervals and limits.
type Timing struct {
	Gossip time.Duration // between rounds of broadcasts
	Probe  time.Duration // between liveness probes
	Sync   time.Duration // between exchanges of digests, in a small pool
	Rejoin time.Duration // between calls on granted units that are missing
	TCP    time.Duration // for one exchange
	// Messages is how many messages a second a unit examines, with a burst of
	// ten seconds' worth. What is dropped comes again with the next exchange.
	Messages rate.Limit
}

// DefaultTiming suits one local network.
func DefaultTiming() Timing {
	return Timing{
		Gossip:   100 * time.Millisecond,
		Probe:    time.Second,
		Sync:     5 * time.Second,
		Rejoin:   2 * time.Second,
		TCP:      3 * time.Second,
		Messages: 1000,
	}
}

const (
	// packetBytes fits a link with an MTU of 1280 or more.
	packetBytes = 1240
	// inlineBytes leaves room for memberlist's label, framing and encryption.
	inlineBytes = 1000
	// answerBytes bounds the records in one answer. With a ledger, in base64 and
	// compressed in vain, they stay under the 20 MiB that memberlist takes.
	answerBytes = 8 << 20
	queueLength = 1024
	senders     = 8
	// rejoinFanOut bounds the calls of one round, however many units are missing.
	rejoinFanOut = 4
	// callers is about how many units call on a missing one in a round, however large the pool.
	callers = 16
)

// Pool is a unit's membership of the gossip pool.
type Pool struct {
	cfg        Config
	list       *memberlist.Memberlist
	broadcasts *memberlist.TransmitLimitedQueue
	inbox      chan []byte
	outbox     chan letter
	stirred    chan struct{} // tells that something is urgent
	overflowed chan struct{} // tells that broadcasts were dropped
	limiter    *rate.Limiter
	complain   rate.Sometimes

	// asked has the notices that caused a fetch since asking. Only the reader of the inbox uses them.
	asked  []string
	asking time.Time

	mu      sync.Mutex
	members map[ledger.Unit]peer
	urgent  []broadcast
}

type peer struct {
	addr       netip.AddrPort
	takesWants bool
}

type letter struct {
	to      ledger.Unit
	message []byte
}

// Listen opens the unit's ports. Run must follow.
func Listen(cfg Config) (*Pool, error) {
	// Given no key, memberlist would gossip in the clear, with anyone.
	if len(cfg.Key) != KeyBytes {
		return nil, fmt.Errorf("cannot gossip on %s: the gossip key has %d bytes, not %d", cfg.Bind, len(cfg.Key), KeyBytes)
	}
	p := &Pool{
		cfg:        cfg,
		inbox:      make(chan []byte, queueLength),
		outbox:     make(chan letter, queueLength),
		stirred:    make(chan struct{}, 1),
		overflowed: make(chan struct{}, 1),
		limiter:    rate.NewLimiter(cfg.Timing.Messages, 10*int(cfg.Timing.Messages)),
		complain:   rate.Sometimes{Interval: 10 * time.Second},
		members:    map[ledger.Unit]peer{},
	}
	c := memberlist.DefaultLANConfig()
	p.broadcasts = &memberlist.TransmitLimitedQueue{NumNodes: p.size, RetransmitMult: c.RetransmitMult}
	c.Name = string(cfg.Unit)
	c.BindAddr, c.BindPort = cfg.Bind.Addr().String(), int(cfg.Bind.Port())
	c.AdvertiseAddr, c.AdvertisePort = c.BindAddr, c.BindPort
	c.Label = cfg.Store.Model().String()[:16]
	c.SecretKey = cfg.Key
	c.GossipInterval, c.ProbeInterval, c.ProbeTimeout = cfg.Timing.Gossip, cfg.Timing.Probe, cfg.Timing.Probe/2
	c.PushPullInterval, c.TCPTimeout = cfg.Timing.Sync, cfg.Timing.TCP
	c.SuspicionMaxTimeoutMult = 3
	// A unit whose grant was moved comes back under its name at a new address.
	c.DeadNodeReclaimTime = cfg.Timing.Probe
	c.UDPBufferSize = packetBytes
	// Its LZW takes 64 KiB of new memory for each packet, also a ping.
	c.EnableCompression = false
	c.Delegate, c.Events, c.Alive = delegate{p}, delegate{p}, delegate{p}
	c.Logger = slog.NewLogLogger(cfg.Log.Handler(), slog.LevelDebug)
	if cfg.Adjust != nil {
		cfg.Adjust(c)
	}
	list, err := memberlist.Create(c)
	if err != nil {
		return nil, fmt.Errorf("cannot gossip on %s: %w", cfg.Bind, err)
	}
	p.list = list
	cfg.Store.Listen(p.announce)
	return p, nil
}

// Run gossips until ctx ends, then closes the ports. The unit does not say
// goodbye: an agent that restarts within seconds is never missed.
func (p *Pool) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	wg.Go(func() { consume(ctx, p.inbox, p.receive) })
	wg.Go(func() { consume(ctx, p.stirred, func(struct{}) { p.push(ctx) }) })
	wg.Go(func() { consume(ctx, p.overflowed, func(struct{}) { p.pull(ctx) }) })
	for range senders {
		wg.Go(func() { consume(ctx, p.outbox, p.deliver) })
	}
	// Peers that start at the same moment are not listening yet, so the first
	// rounds come quickly.
	for pause := min(p.cfg.Timing.Gossip, p.cfg.Timing.Rejoin); ctx.Err() == nil; pause = min(2*pause, p.cfg.Timing.Rejoin) {
		for i, g := range p.missing() {
			// A call that gets through brings all members, and spares the later ones.
			wait := time.Duration(i) * pause / (2 * rejoinFanOut)
			wg.Go(func() {
				if waiting.Sleep(ctx, wait) && !p.peer(g.Unit).addr.IsValid() {
					p.join(g)
				}
			})
		}
		waiting.Sleep(ctx, pause)
	}
	err := p.list.Shutdown()
	wg.Wait()
	return err
}

func consume[T any](ctx context.Context, queue <-chan T, handle func(T)) {
	for {
		select {
		case <-ctx.Done():
			return
		case item := <-queue:
			handle(item)
		}
	}
}

// missing picks granted units that are not members. memberlist forgets the
// dead, so calling on them is what ends a long partition.
func (p *Pool) missing() []ledger.Grant {
	grants := p.cfg.Store.Ledger().Select(func(g ledger.Grant) bool { return !p.peer(g.Unit).addr.IsValid() })
	if rand.IntN(max(1, p.size())) >= callers*len(grants) {
		return nil
	}
	return some(grants, rejoinFanOut)
}

func (p *Pool) join(g ledger.Grant) {
	if _, err := p.list.Join([]string{p.cfg.Locate(g).String()}); err != nil {
		p.cfg.Log.Debug("cannot reach a peer", "unit", g.Unit, "error", err)
	}
}

// Alive lists the units that answer, this one included.
func (p *Pool) Alive() []ledger.Unit {
	return slices.SortedFunc(slices.Values(p.names()), ledger.Unit.Compare)
}

func (p *Pool) names() []ledger.Unit {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.members))
}

// peer is zero for a unit that is not a member.
func (p *Pool) peer(u ledger.Unit) peer {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.members[u]
}

func (p *Pool) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.members)
}

// deliver sends over TCP, to the granted address where there is one.
func (p *Pool) deliver(l letter) {
	addr := p.peer(l.to).addr
	if g, ok := p.cfg.Store.Ledger().Grant(l.to); ok {
		addr = p.cfg.Locate(g)
	}
	if !addr.IsValid() {
		return
	}
	if err := p.list.SendReliable(node(l.to, addr), l.message); err != nil {
		p.cfg.Log.Debug("cannot send to a peer", "unit", l.to, "error", err)
	}
}

func node(u ledger.Unit, addr netip.AddrPort) *memberlist.Node {
	return &memberlist.Node{Name: string(u), Addr: net.IP(addr.Addr().AsSlice()), Port: addr.Port()}
}

// some picks at most n at random.
func some[T any](all []T, n int) []T {
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:min(len(all), n)]
}
