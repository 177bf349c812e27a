// Package gossip carries a relation.Store's ledger and records between units,
// on memberlist.
//
// A small record is gossiped whole. For a large record or a ledger only a notice is gossiped, and units that lack
// it fetch it over TCP. Both only speed things up: the periodic exchange of digests is enough to make all stores
// agree.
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
	// Adjust, if set, can change memberlist's settings last. A simulation uses it to set its Transport.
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
	// answerBytes bounds the records in one answer. With the ledger added and all in base64, the answer stays under
	// memberlist's limit of 20 MiB.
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
	keys       *memberlist.Keyring
	broadcasts *memberlist.TransmitLimitedQueue
	inbox      chan []byte
	outbox     chan outgoing
	hasUrgent  chan struct{} // signals an urgent broadcast
	overflowed chan struct{} // signals that broadcasts were dropped
	limiter    *rate.Limiter
	refusalLog rate.Sometimes

	// fetched lists the notices that caused a fetch since roundStart. Only the goroutine that reads the inbox uses these two.
	fetched    []string
	roundStart time.Time

	mu      sync.Mutex
	members map[ledger.Unit]netip.AddrPort
	urgent  []broadcast
}

type outgoing struct {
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
		outbox:     make(chan outgoing, queueLength),
		hasUrgent:  make(chan struct{}, 1),
		overflowed: make(chan struct{}, 1),
		limiter:    rate.NewLimiter(cfg.Timing.Messages, 10*int(cfg.Timing.Messages)),
		refusalLog: rate.Sometimes{Interval: 10 * time.Second},
		members:    map[ledger.Unit]netip.AddrPort{},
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
	// memberlist's LZW compression allocates 64 KiB for each packet, even a ping.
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
	p.list, p.keys = list, c.Keyring
	cfg.Store.Listen(p.announce)
	return p, nil
}

// Run gossips until ctx ends, then closes the ports. It does not announce that it leaves, so peers never notice an
// agent that restarts within seconds.
func (p *Pool) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	wg.Go(func() { consume(ctx, p.inbox, p.receive) })
	wg.Go(func() { consume(ctx, p.hasUrgent, func(struct{}) { p.push(ctx) }) })
	wg.Go(func() { consume(ctx, p.overflowed, func(struct{}) { p.syncAfterBurst(ctx) }) })
	for range senders {
		wg.Go(func() { consume(ctx, p.outbox, p.deliver) })
	}
	// Peers that start at the same moment are not listening yet, so the first
	// rounds come quickly.
	for pause := min(p.cfg.Timing.Gossip, p.cfg.Timing.Rejoin); ctx.Err() == nil; pause = min(2*pause, p.cfg.Timing.Rejoin) {
		for i, g := range p.missing() {
			// The joins are staggered: one that succeeds learns of all members, which makes the later ones unnecessary.
			wait := time.Duration(i) * pause / (2 * rejoinFanOut)
			wg.Go(func() {
				if waiting.Sleep(ctx, wait) && !p.addressOf(g.Unit).IsValid() {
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

// missing picks a few granted units that are not members, to try to join. memberlist forgets dead members, so only
// this ends a long partition.
func (p *Pool) missing() []ledger.Grant {
	grants := p.cfg.Store.Ledger().Select(func(g ledger.Grant) bool { return !p.addressOf(g.Unit).IsValid() })
	if rand.IntN(max(1, p.size())) >= callers*len(grants) {
		return nil
	}
	return pickRandom(grants, rejoinFanOut)
}

func (p *Pool) join(g ledger.Grant) {
	if _, err := p.list.Join([]string{p.cfg.Locate(g).String()}); err != nil {
		p.cfg.Log.Debug("cannot reach a peer", "unit", g.Unit, "error", err)
	}
}

// Reachable lists the units that answer, this one included.
func (p *Pool) Reachable() []ledger.Unit {
	return slices.SortedFunc(slices.Values(p.names()), ledger.Unit.Compare)
}

func (p *Pool) names() []ledger.Unit {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.members))
}

// addressOf is zero for a unit that is not a member.
func (p *Pool) addressOf(u ledger.Unit) netip.AddrPort {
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
func (p *Pool) deliver(l outgoing) {
	addr := p.addressOf(l.to)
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

// pickRandom picks at most n at random.
func pickRandom[T any](all []T, n int) []T {
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:min(len(all), n)]
}
