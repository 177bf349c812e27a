package gossip

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"

	"github.com/hashicorp/memberlist"

	"coven/shared/ledger"
	"coven/shared/relation"
)

// crowd grants that many more workers, and returns a record of each.
func (m *model) crowd(workers int) (all relation.Batch) {
	for i := range workers {
		u := ledger.NewUnit("worker", 2+i)
		m.ledger.Grants = append(m.ledger.Grants, ledger.Grant{Enrolment: ledger.Enrolment{Unit: u, Key: public(u)}})
		all.Records = append(all.Records, m.record(u, 1, ""))
	}
	return all
}

// tell hands over all of from's broadcasts.
func tell(from, to member) (messages [][]byte) {
	messages = delegate{from.Pool}.GetBroadcasts(0, 1<<30)
	for _, message := range messages {
		to.receive(message)
	}
	return messages
}

func TestAFetchNamesOneRecord(t *testing.T) {
	m := newModel(t)
	all := m.crowd(50)
	a, b := m.unplugged(master), m.unplugged(worker)
	check(t, a.Merge(all))
	check(t, b.Merge(all))
	check(t, a.MergeRecord(m.record(master, 1, noise(inlineBytes))))
	tell(a, b)
	if len(b.outbox) != 1 {
		t.Fatalf("got %d fetches", len(b.outbox))
	}
	fetch := (<-b.outbox).message
	var o offer
	check(t, json.Unmarshal(fetch[1:], &o))
	a.receive(fetch)
	post(a, b)
	if fetch[0] != wantMessage || len(o.Digest.Records) != 1 || !reflect.DeepEqual(a.held(), b.held()) {
		t.Errorf("after %q the unit holds %v", fetch, b.Digest())
	}
	if meta := (delegate{}).NodeMeta(memberlist.MetaMaxSize); !reflect.DeepEqual(meta, []byte{takesWants}) {
		t.Errorf("with the metadata %v, a released agent would fetch with a whole digest", meta)
	}
}

func TestABacklogIsPassedOnInFewMessages(t *testing.T) {
	m := newModel(t)
	m.timing.Gossip = patience
	all := m.crowd(10 * broadcastQueue)
	a, b := m.unplugged(master), m.unplugged(worker)
	check(t, a.Merge(all))
	messages, whole := tell(a, b), 0
	for _, message := range messages {
		if message[0] == recordMessage {
			whole++
		}
	}
	fetches := post(b, a)
	post(a, b)
	if len(messages) > broadcastQueue || whole > inlineQueue || fetches > wantsPerRound+1 || !reflect.DeepEqual(a.held(), b.held()) {
		t.Errorf("%d broadcasts, %d of them whole, and %d fetches brought %d records", len(messages), whole, fetches, len(b.held().Records))
	}
}

func TestARemovedUnitIsSuppliedWithTheLedgerAlone(t *testing.T) {
	m := newModel(t)
	a, b := m.unplugged(master), m.unplugged(worker)
	without, err := ledger.Revoke(m.ledger, worker)
	check(t, err)
	check(t, a.Merge(relation.Batch{Ledger: m.sign(without), Records: []ledger.Signed{m.record(master, 1, "")}}))
	a.receive(encode(wantMessage, offer{From: worker, Digest: b.Want(a.Digest())}))
	post(a, b)
	if !reflect.DeepEqual(b.held(), relation.Batch{Ledger: m.sign(without)}) {
		t.Errorf("it holds %v", b.Digest())
	}
}

// crowdedOut is a delegate for whose broadcasts memberlist has no room, and that exchanges no digest.
type crowdedOut struct{ memberlist.Delegate }

func (crowdedOut) GetBroadcasts(int, int) [][]byte { return nil }
func (crowdedOut) LocalState(bool) []byte          { return nil }

func TestOwnRecordsAndLedgersNeedNoRoomInMemberlistsPackets(t *testing.T) {
	m := newModel(t)
	// A push is sent once, and not to a member that a probe has just missed.
	m.timing.Probe = patience
	start := func(u ledger.Unit) member {
		cfg := m.config(u)
		cfg.Adjust = func(c *memberlist.Config) { c.Delegate = crowdedOut{c.Delegate} }
		return m.run(cfg, m.seats[u])
	}
	a, b := start(master), start(worker)
	m.awaitPool(a, b)
	// A record that travels whole brings no ledger with it.
	want := relation.Batch{Ledger: m.sign(m.ledger), Records: []ledger.Signed{m.record(master, 1, "")}}
	check(t, a.Merge(want))
	m.awaitHeld(want, b)
	want.Ledger = m.sign(m.padded(1))
	check(t, a.Merge(want))
	m.awaitHeld(want, b)
}

func TestFewOfALargePoolCallOnOneMissingUnit(t *testing.T) {
	const rounds = 200
	for _, c := range []struct{ units, absent, least, most int }{
		{callers, 1, rounds, rounds},
		{20 * callers, 10 * callers, rounds * rejoinFanOut, rounds * rejoinFanOut},
		// One call in twenty rounds is expected.
		{20 * callers, 1, 0, rounds / 2},
		{2 * callers, 1, 1, rounds},
		{callers, 0, 0, 0},
	} {
		t.Run("", func(t *testing.T) {
			m := newModel(t)
			m.crowd(c.units - len(m.ledger.Grants))
			a := m.unplugged(master)
			for _, g := range m.ledger.Grants[:c.units-c.absent] {
				a.meet(g.Unit)
			}
			calls := 0
			for range rounds {
				calls += len(a.missing())
			}
			if calls < c.least || calls > c.most {
				t.Errorf("%+v: got %d calls", c, calls)
			}
		})
	}
}

// meet makes a unit a member.
func (m member) meet(u ledger.Unit) {
	if m.members == nil {
		m.members = map[ledger.Unit]netip.AddrPort{}
	}
	delegate{m.Pool}.NotifyJoin(&memberlist.Node{Name: string(u), Addr: []byte{127, 0, 0, 2}})
}
