package vip

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/health"
	"coven/shared/ledger"
)

var start = time.Unix(1e9, 0)

func TestNext(t *testing.T) {
	mine, theirs := etcd.VIPRecord{Holder: "me", Revision: 7, Renewing: true}, etcd.VIPRecord{Holder: "other", Revision: 7, Renewing: true}
	for name, c := range map[string]struct {
		record    etcd.VIPRecord
		stood     time.Duration
		unhealthy bool
		want      Step
	}{
		"never held":                 {want: Write},
		"released":                   {record: etcd.VIPRecord{Revision: 7, Renewing: true}, want: Write},
		"held by another":            {record: theirs, stood: takeoverAfter - 1, want: StandBy},
		"its holder is silent":       {record: theirs, stood: takeoverAfter, want: Write},
		"its holder cannot write":    {record: etcd.VIPRecord{Holder: "other", Revision: 7}, stood: takeoverAfter, want: Challenge},
		"free, but this API is down": {unhealthy: true, want: StandBy},
		"just renewed":               {record: mine, stood: pollEvery, want: Rest},
		"due":                        {record: mine, stood: renewEvery, want: Write},
		"this API is down":           {record: mine, unhealthy: true, want: Release},
	} {
		s := State{Self: "me", seen: c.record, seenAt: start, wroteAt: start}
		if _, step := Next(s, Observed{c.record, !c.unhealthy, start.Add(c.stood)}); step != c.want {
			t.Errorf("%s: step %d", name, step)
		}
	}
}

func TestProbes(t *testing.T) {
	passed := probes{}.after(true, start)
	if once := passed.after(false, start); !once.healthy(start) || once.after(false, start).healthy(start) {
		t.Error("want one failed probe forgiven, and not two")
	}
	if (probes{}).healthy(start) || passed.healthy(start.Add(readyFor)) {
		t.Error("an API server that does not answer counts as healthy")
	}
}

func TestCheckLink(t *testing.T) {
	subnets := []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	near, far := ledger.Grant{}, ledger.Grant{}
	near.Address, far.Address = netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("198.51.100.2")
	for name, c := range map[string]struct {
		address  string
		subnets  []netip.Prefix
		other    ledger.Grant
		severity health.Severity
		want     string
	}{
		"on the link":           {"192.0.2.10", subnets, far, "", ""},
		"off the only link":     {"198.51.100.10", subnets, near, health.SeverityBlocked, "no master's link; set it to a free address in 192.0.2.0/24"},
		"the broadcast address": {"192.0.2.255", subnets, near, health.SeverityBlocked, "no master's link"},
		"perhaps on another":    {"198.51.100.10", subnets, far, health.SeverityWarning, "only other masters"},
		"a link without ARP":    {"192.0.2.10", nil, near, health.SeverityBlocked, "api-endpoint"},
	} {
		got, found := checkLink(netip.MustParseAddr(c.address), c.subnets, []ledger.Grant{near, c.other})
		if found != (c.want != "") || got.Severity != c.severity || !strings.Contains(got.Error(), c.want) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

const simTick = 50 * time.Millisecond

// simulation runs three masters against one record, as holder.step does.
type simulation struct {
	*rand.Rand
	now     time.Time
	record  etcd.VIPRecord
	full    bool
	masters [3]simMaster
	// latency is the longest that a write takes to be committed, and its answer to come.
	latency time.Duration
	writes  []*simWrite
}

type simMaster struct {
	State
	frozen, cutOff, unhealthy bool
	// copy is its etcd member's record.
	copy            etcd.VIPRecord
	nextAt, expires time.Time
	awaits          *simWrite
}

type simWrite struct {
	seen   etcd.VIPRecord
	holder string
	// own is set if the writer claims or renews.
	own                      bool
	sent, commitAt, answerAt time.Time
	done, accepted           bool
}

func newSimulation(seed uint64, latency time.Duration) *simulation {
	s := &simulation{Rand: rand.New(rand.NewPCG(seed, 0)), now: start, latency: latency}
	for i := range s.masters {
		s.masters[i] = simMaster{State: State{Self: string(rune('a' + i))}, nextAt: start.Add(s.upTo(pollEvery))}
	}
	return s
}

func (s *simulation) upTo(d time.Duration) time.Duration { return time.Duration(s.Int64N(int64(d))) }

func (s *simulation) commit(w *simWrite) {
	switch w.done = true; {
	case w.seen != s.record:
	case !s.full:
		s.record, w.accepted = etcd.VIPRecord{Holder: w.holder, Revision: s.record.Revision + 1, Renewing: true}, true
	case w.own && w.holder == w.seen.Holder:
		s.record.Renewing, w.accepted = false, true
	}
}

func (s *simulation) act(m *simMaster) {
	if w := m.awaits; w != nil {
		answered := w.done && !s.now.Before(w.answerAt)
		if answered && w.accepted && w.own {
			var life time.Duration
			if m.State, life = Accepted(m.State, w.sent, s.now); life > 0 {
				m.expires = s.now.Add(life + s.upTo(expirySlack))
			}
		}
		if !answered && s.now.Sub(w.sent) < stepTimeout {
			return
		}
		m.awaits = nil
	}
	if s.now.Before(m.nextAt) {
		return
	}
	var step Step
	m.State, step = Next(m.State, Observed{m.copy, !m.unhealthy, s.now})
	if m.nextAt = s.now.Add(pollEvery); step == StandBy || step == Release {
		m.expires = time.Time{}
	}
	if step == Write || step == Release || step == Challenge {
		w := &simWrite{seen: m.copy, sent: s.now, commitAt: s.now.Add(s.upTo(s.latency))}
		if w.answerAt = w.commitAt.Add(s.upTo(s.latency)); step == Write {
			w.holder, w.own = m.Self, true
		} else if step == Challenge {
			w.holder = m.copy.Holder
		}
		if m.awaits = w; !m.cutOff {
			s.writes = append(s.writes, w)
		}
	}
}

// tick advances the time, and returns the masters whose kernels have the address.
func (s *simulation) tick() (holders []*simMaster) {
	s.now = s.now.Add(simTick)
	var pending []*simWrite
	for _, w := range s.writes {
		if s.now.Before(w.commitAt) {
			pending = append(pending, w)
		} else {
			s.commit(w)
		}
	}
	s.writes = pending
	for i := range s.masters {
		m := &s.masters[i]
		if !m.cutOff {
			m.copy = s.record
		}
		if !m.frozen {
			s.act(m)
		}
		if s.now.Before(m.expires) {
			holders = append(holders, m)
		}
	}
	return holders
}

func (s *simulation) disturb() {
	switch m := &s.masters[s.IntN(len(s.masters))]; s.IntN(6) {
	case 0:
		m.frozen = !m.frozen
	case 1:
		m.cutOff = !m.cutOff
	case 2:
		m.unhealthy = !m.unhealthy
	case 3:
		s.full = !s.full
	case 4:
		m.State, m.awaits = State{Self: m.Self}, nil
	case 5:
		m.frozen, m.cutOff, m.unhealthy = false, false, false
	}
}

func TestTheAddressIsNeverHeldByTwo(t *testing.T) {
	moves := 0
	for seed := range uint64(600) {
		s := newSimulation(seed, []time.Duration{simTick, time.Second, 3 * time.Second}[seed%3])
		var last *simMaster
		for range 10_000 {
			if s.IntN(30) == 0 {
				s.disturb()
			}
			if holders := s.tick(); len(holders) > 1 {
				t.Fatalf("seed %d: after %s, %s and %s have the address", seed, s.now.Sub(start), holders[0].Self, holders[1].Self)
			} else if len(holders) == 1 && holders[0] != last {
				last, moves = holders[0], moves+1
			}
		}
	}
	if moves < 1000 {
		t.Errorf("the address moved only %d times", moves)
	}
}

func TestTheAddressMovesWithinFiveSeconds(t *testing.T) {
	for seed := range uint64(200) {
		s := newSimulation(seed, simTick)
		var holders []*simMaster
		for range 200 + s.IntN(20) {
			holders = s.tick()
		}
		if len(holders) != 1 {
			t.Fatalf("seed %d: %d masters hold the address", seed, len(holders))
		}
		holders[0].frozen, holders[0].expires = true, time.Time{}
		for died := s.now; len(s.tick()) == 0; {
			if s.now.Sub(died) >= 5*time.Second {
				t.Fatalf("seed %d: nobody has taken over", seed)
			}
		}
	}
}
