package gossip

import (
	"reflect"
	"testing"

	"github.com/hashicorp/memberlist"
	"golang.org/x/time/rate"

	"coven/shared/ledger"
	"coven/shared/relation"
)

// unplugged is a pool without sockets, whose messages the test carries.
func (m *model) unplugged(u ledger.Unit) member {
	cfg := m.config(u)
	p := &Pool{
		cfg: cfg, inbox: make(chan []byte, queueLength), outbox: make(chan outgoing, queueLength),
		broadcasts: &memberlist.TransmitLimitedQueue{NumNodes: func() int { return 2 }, RetransmitMult: 1},
	}
	cfg.Store.Listen(p.announce)
	return member{Pool: p, Store: cfg.Store}
}

// post hands over all that from has to send, and counts the letters.
func post(from, to member) (letters int) {
	for ; len(from.outbox) > 0; letters++ {
		to.receive((<-from.outbox).message)
	}
	return letters
}

func TestBroadcastsAloneAreEnough(t *testing.T) {
	m := newModel(t)
	m.timing.Gossip = patience
	a, b := m.unplugged(master), m.unplugged(worker)
	for _, c := range []struct {
		name    string
		news    relation.Batch
		fetches int
	}{
		{"a small record", relation.Batch{Records: []ledger.Signed{m.record(master, 1, ""), m.record(master, 2, "")}}, 0},
		{"a large record", relation.Batch{Records: []ledger.Signed{m.record(master, 3, noise(inlineBytes))}}, 1},
		{"a ledger", relation.Batch{Ledger: m.sign(m.padded(1))}, 1},
	} {
		check(t, a.Merge(c.news))
		messages := delegate{a.Pool}.GetBroadcasts(0, inlineBytes)
		if len(messages) != 1 {
			t.Fatalf("%s: got %d broadcasts", c.name, len(messages))
		}
		b.receive(messages[0])
		b.receive(messages[0])
		fetches := post(b, a)
		post(a, b)
		if fetches != c.fetches || !reflect.DeepEqual(a.held(), b.held()) {
			t.Errorf("%s: after %d fetches the peer holds %v", c.name, fetches, b.Digest())
		}
	}
}

func TestARemovedUnitIsAnsweredWithTheLedgerAlone(t *testing.T) {
	m := newModel(t)
	a, b := m.unplugged(master), m.unplugged(worker)
	without, err := ledger.Revoke(m.ledger, worker)
	check(t, err)
	check(t, a.Merge(relation.Batch{Ledger: m.sign(without), Records: []ledger.Signed{m.record(master, 1, "")}}))
	a.receive(b.digest())
	post(a, b)
	if !reflect.DeepEqual(b.held(), relation.Batch{Ledger: m.sign(without)}) {
		t.Errorf("it holds %v", b.Digest())
	}
}

func TestALargeBacklogComesInMessagesThatMemberlistTakes(t *testing.T) {
	const memberlistLimit = 20 << 20
	m := newModel(t)
	var backlog relation.Batch
	text := noise(relation.MaxRecordBytes - 1024)
	for i := range 1100 {
		u := ledger.NewUnit("worker", 2+i)
		m.ledger.Grants = append(m.ledger.Grants, ledger.Grant{Enrolment: ledger.Enrolment{Unit: u, Key: public(u)}})
		backlog.Records = append(backlog.Records, m.record(u, 1, text))
	}
	a, b := m.unplugged(master), m.unplugged(worker)
	check(t, a.Merge(backlog))
	a.receive(b.digest())
	for len(a.outbox) > 0 {
		message := (<-a.outbox).message
		if len(message) > memberlistLimit {
			t.Fatalf("got a message of %d bytes", len(message))
		}
		b.receive(message)
		a.receive(b.digest())
	}
	if got := len(b.Digest().Records); got != len(backlog.Records) {
		t.Errorf("%d records arrived", got)
	}
}

func TestDamagedMessagesAreRefusedAndNewKindsPassedOver(t *testing.T) {
	a := newModel(t).unplugged(master)
	for kind, refused := range map[byte]bool{recordMessage: true, noticeMessage: true, digestMessage: true, batchMessage: true, wantMessage: true, 99: false} {
		for _, body := range []string{"", "{", noise(200)} {
			if err := a.handle(kind, []byte(body)); (err != nil) != refused {
				t.Errorf("kind %d with %q: got %v", kind, body, err)
			}
		}
	}
}

func TestAFloodIsDroppedWithoutBlocking(t *testing.T) {
	m := newModel(t)
	for burst, want := range map[int]int{3: 3, 2 * queueLength: queueLength} {
		a := m.unplugged(master)
		a.limiter = rate.NewLimiter(0, burst)
		delegate{a.Pool}.NotifyMsg(nil)
		for range 2 * queueLength {
			delegate{a.Pool}.NotifyMsg([]byte{recordMessage})
		}
		if len(a.inbox) != want || len(<-a.inbox) == 0 {
			t.Errorf("a burst of %d: %d messages wait", burst, len(a.inbox))
		}
	}
}
