package gossip

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// patience only ends a test that has failed; none waits for it to pass.
const patience = 2 * time.Minute

const (
	master  ledger.Unit = "master/0"
	worker  ledger.Unit = "worker/0"
	another ledger.Unit = "worker/1"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func private[S ~string](name S) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

func public[S ~string](name S) ledger.Key { return ledger.KeyOf(private(name)) }

// noise is text that compression cannot shrink much.
func noise(bytes int) string {
	var b strings.Builder
	for b.Len() < bytes {
		b.WriteString(rand.Text())
	}
	return b.String()[:bytes]
}

// seat holds a port while no pool does, so that the calls on a stopped member
// reach no other program.
type seat struct {
	addr    netip.AddrPort
	release func()
}

func newSeat(t *testing.T) *seat {
	t.Helper()
	var err error
	for range 20 {
		// Outgoing connections take their ports from 127.0.0.1, and leave these alone.
		s := &seat{addr: netip.MustParseAddrPort("127.0.0.2:0")}
		if err = s.hold(); err == nil {
			t.Cleanup(func() { s.release() })
			return s
		}
	}
	t.Fatal(err)
	return nil
}

func (s *seat) hold() error {
	tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(s.addr))
	if err != nil {
		return err
	}
	// Other pools read the address, so it is written only once.
	if s.addr.Port() == 0 {
		s.addr = netip.MustParseAddrPort(tcp.Addr().String())
	}
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(s.addr))
	if err != nil {
		_ = tcp.Close()
		return err
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			_ = conn.Close()
		}
	})
	s.release = func() { _, _ = tcp.Close(), udp.Close(); wg.Wait() }
	return nil
}

// model is a ledger with three units, and a seat for each.
type model struct {
	t      *testing.T
	ledger ledger.Ledger
	seats  map[ledger.Unit]*seat
	key    []byte
	timing Timing
}

func newModel(t *testing.T) *model {
	t.Parallel()
	m := &model{t: t, seats: map[ledger.Unit]*seat{}, key: []byte(noise(KeyBytes)), timing: DefaultTiming()}
	m.timing.Gossip, m.timing.Probe = 20*time.Millisecond, 200*time.Millisecond
	m.timing.Sync, m.timing.Rejoin, m.timing.TCP = 300*time.Millisecond, 200*time.Millisecond, 30*time.Second
	var units []ledger.Enrolment
	for i, u := range []ledger.Unit{master, worker, another} {
		m.seats[u] = newSeat(t)
		units = append(units, ledger.Enrolment{Unit: u, Key: public(u), Node: fmt.Sprint("node", i), Address: netip.AddrFrom4([4]byte{127, 0, 1, byte(1 + i)})})
	}
	s := spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker}}}
	var err error
	m.ledger, err = ledger.New("test", s.Complete(), public("operator"), units, len(units))
	check(t, err)
	return m
}

func (m *model) sign(l ledger.Ledger) ledger.Signed {
	m.t.Helper()
	signed, err := l.Sign(private("model"))
	check(m.t, err)
	return signed
}

// padded is the next ledger, larger by that many bytes.
func (m *model) padded(bytes int) ledger.Ledger {
	m.t.Helper()
	l, err := ledger.Apply(m.ledger, ledger.Proposal{Load: &spec.Image{SHA256: strings.Repeat("a", 64), Names: []string{"padding"}}})
	check(m.t, err)
	// A proposal may not use the room that is kept for rollouts, and gossip must carry that too.
	l.Spec.Images[0].Names = []string{noise(bytes)}
	return l
}

func (m *model) record(u ledger.Unit, counter uint64, message string) ledger.Signed {
	m.t.Helper()
	signed, err := relation.Record{Unit: u, Key: public(u), Counter: counter, Status: relation.Status{Message: message}}.Sign(public("model"), private(u))
	check(m.t, err)
	return signed
}

func (m *model) config(u ledger.Unit) Config {
	m.t.Helper()
	store, err := relation.NewStore(public("model"), m.sign(m.ledger))
	check(m.t, err)
	return Config{
		Unit: u, Bind: m.seats[u].addr, Key: m.key, Store: store, Timing: m.timing, Log: slog.New(slog.DiscardHandler),
		Locate: func(g ledger.Grant) netip.AddrPort { return m.seats[g.Unit].addr },
	}
}

type member struct {
	*Pool
	*relation.Store
	stop func()
}

func (m *model) start(u ledger.Unit) member { return m.run(m.config(u), m.seats[u]) }

func (m *model) run(cfg Config, s *seat) member {
	m.t.Helper()
	s.release()
	pool, err := Listen(cfg)
	check(m.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- pool.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		check(m.t, <-done)
		check(m.t, s.hold())
	})
	m.t.Cleanup(stop)
	return member{pool, cfg.Store, stop}
}

func (m member) held() relation.Batch { return m.Since(relation.Digest{}) }

func (m *model) awaitHeld(want relation.Batch, members ...member) {
	m.t.Helper()
	for _, p := range members {
		eventually(m.t, fmt.Sprint(p.cfg.Unit, " holds the newest of all"), func() bool { return reflect.DeepEqual(p.held(), want) })
	}
}

// awaitPool waits until each member has seen exactly these, which come in order.
func (m *model) awaitPool(members ...member) {
	m.t.Helper()
	var want []ledger.Unit
	for _, p := range members {
		want = append(want, p.cfg.Unit)
	}
	for _, p := range members {
		eventually(m.t, fmt.Sprint(p.cfg.Unit, " sees ", want), func() bool { return slices.Equal(p.Reachable(), want) })
	}
}
