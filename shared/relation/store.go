package relation

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"sync"

	"coven/shared/format"
	"coven/shared/ledger"
)

// ErrNoGrant reports a record whose key may not speak for its unit.
var ErrNoGrant = errors.New("the key has no grant for that unit")

// Store merges ledgers and records. The newest of each wins, so stores that
// got the same ones agree, whatever the order or repetition.
type Store struct {
	model ledger.Key

	mu        sync.Mutex
	ledger    ledger.Ledger
	signed    ledger.Signed
	records   map[ledger.Unit]*entry
	known     map[mark]*entry       // the same records, to tell a copy without opening it
	early     map[ledger.Key]*entry // ahead of the ledger that grants their key
	listeners []func(Update)
	// unread is why a ledger of a later format was refused, until another is taken.
	unread error
}

// An entry never changes once it is made.
type entry struct {
	record Record
	signed ledger.Signed
}

// counter is zero for a unit that has no record.
func (e *entry) counter() uint64 {
	if e == nil {
		return 0
	}
	return e.record.Counter
}

// mark is the start of a signature.
type mark [8]byte

func markOf(s ledger.Signed) (m mark) {
	copy(m[:], s)
	return m
}

// newerThan breaks a tie by the bytes, so that all stores pick the same.
func (e *entry) newerThan(old *entry) bool {
	return old == nil || cmp.Or(cmp.Compare(e.record.Counter, old.record.Counter), bytes.Compare(e.signed, old.signed)) > 0
}

// Update is a ledger or a record that a store took as its newest.
type Update struct {
	// Unit is empty for a ledger.
	Unit   ledger.Unit
	Signed ledger.Signed
	// Digest holds the version of this update alone.
	Digest Digest
}

// Batch is a ledger, records, or both, as they travel and are stored.
type Batch struct {
	Ledger  ledger.Signed   `json:"ledger,omitempty"`
	Records []ledger.Signed `json:"records,omitempty"`
}

// Digest tells what a store holds, without the content.
type Digest struct {
	Ledger  ledger.Version         `json:"ledger"`
	Records map[ledger.Unit]uint64 `json:"records,omitempty"`
}

// NewStore starts a store from a ledger that the model's key signed.
func NewStore(model ledger.Key, signed ledger.Signed) (*Store, error) {
	s := &Store{model: model, records: map[ledger.Unit]*entry{}, known: map[mark]*entry{}, early: map[ledger.Key]*entry{}}
	if err := s.MergeLedger(signed); err != nil {
		return nil, err
	}
	return s, nil
}

// Model is the model's first key. It names the model for good, and each later key follows from it.
func (s *Store) Model() ledger.Key { return s.model }

// Listen has f called after each update. f must not block.
func (s *Store) Listen(f func(Update)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, f)
}

// update runs a merge under the lock, and tells the listeners outside it.
func (s *Store) update(merge func() ([]Update, error)) error {
	s.mu.Lock()
	updates, err := merge()
	listeners := s.listeners
	s.mu.Unlock()
	for _, u := range updates {
		for _, f := range listeners {
			f(u)
		}
	}
	return err
}

// Merge takes all that is new and valid in b, and reports what was refused:
// the first thing, unless a later one is of a newer format.
func (s *Store) Merge(b Batch) error {
	var first error
	if b.Ledger != nil {
		first = s.MergeLedger(b.Ledger)
	}
	for _, r := range b.Records {
		if err := s.MergeRecord(r); first == nil || errors.Is(err, format.ErrNewer) {
			first = err
		}
	}
	return first
}

// MergeLedger takes the ledger if it is newer than the store's.
func (s *Store) MergeLedger(signed ledger.Signed) error { return s.mergeLedger(signed, false) }

// MergeRestored is MergeLedger for a ledger that a granted master or root vouches for. If it is of a later
// epoch, the key that signed it need not follow from the one that the store knows.
func (s *Store) MergeRestored(signed ledger.Signed) error { return s.mergeLedger(signed, true) }

func (s *Store) mergeLedger(signed ledger.Signed, vouched bool) error {
	if held := s.SignedLedger(); held != nil && bytes.Equal(signed, held) {
		return nil
	}
	l, err := ledger.Open(s.model, signed)
	if errors.Is(err, format.ErrNewer) {
		s.mu.Lock()
		s.unread = err
		s.mu.Unlock()
	}
	if err != nil {
		return fmt.Errorf("ledger refused: %w", err)
	}
	return s.update(func() ([]Update, error) {
		if cmp.Or(l.Version.Compare(s.ledger.Version), bytes.Compare(signed, s.signed)) <= 0 {
			return nil, nil
		}
		if !l.Keys.Signers.Extends(s.ledger.Keys.Signers) && (!vouched || l.Version.Epoch == s.ledger.Version.Epoch) {
			return nil, fmt.Errorf("ledger refused: %w", ledger.ErrRetiredKey)
		}
		s.ledger, s.signed, s.unread = l, signed, nil
		updates := []Update{{Signed: signed, Digest: Digest{Ledger: l.Version}}}
		for unit, e := range s.records {
			if !s.granted(e.record) {
				s.drop(unit)
			}
		}
		early := s.early
		s.early = map[ledger.Key]*entry{}
		for _, e := range early {
			// One that the new ledger refuses is dropped, as it would be on arrival.
			taken, _ := s.take(e)
			updates = append(updates, taken...)
		}
		return updates, nil
	})
}

// MergeRecord takes the record if it is its unit's newest.
func (s *Store) MergeRecord(signed ledger.Signed) error {
	// Gossip brings each record many times.
	if s.holds(signed) {
		return nil
	}
	r, err := OpenRecord(s.model, signed)
	if err != nil {
		return fmt.Errorf("record refused: %w", err)
	}
	return s.update(func() ([]Update, error) { return s.take(&entry{r, signed}) })
}

func (s *Store) holds(signed ledger.Signed) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.known[markOf(signed)]
	return e != nil && bytes.Equal(e.signed, signed)
}

func (s *Store) drop(unit ledger.Unit) {
	if e, ok := s.records[unit]; ok {
		delete(s.known, markOf(e.signed))
		delete(s.records, unit)
	}
}

func (s *Store) granted(r Record) bool {
	g, ok := s.ledger.Grant(r.Unit)
	return ok && g.Key == r.Key
}

func (s *Store) take(e *entry) ([]Update, error) {
	r := e.record
	if s.granted(r) {
		if !e.newerThan(s.records[r.Unit]) {
			return nil, nil
		}
		s.drop(r.Unit)
		s.records[r.Unit], s.known[markOf(e.signed)] = e, e
		return []Update{{Unit: r.Unit, Signed: e.signed, Digest: Digest{Records: map[ledger.Unit]uint64{r.Unit: r.Counter}}}}, nil
	}
	if _, taken := s.ledger.Grant(r.Unit); taken || r.Granted.Compare(s.ledger.Version) <= 0 {
		return nil, fmt.Errorf("record of %.80q refused: %w", r.Unit, ErrNoGrant)
	}
	old, held := s.early[r.Key]
	if !held && len(s.early) >= MaxEarlyRecords {
		return nil, fmt.Errorf("record of %.80q refused: the limit of %d records that wait for a grant is reached", r.Unit, MaxEarlyRecords)
	}
	if e.newerThan(old) {
		s.early[r.Key] = e
	}
	return nil, nil
}

// Ledger returns the newest ledger. It is read-only.
func (s *Store) Ledger() ledger.Ledger {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledger
}

// Outdated is nil unless a newer Coven wrote the model's ledger, and put in it
// what this one does not know.
func (s *Store) Outdated() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.unread, s.ledger.Understood())
}

// SignedLedger returns the newest ledger as it was signed.
func (s *Store) SignedLedger() ledger.Signed {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.signed
}

// View returns the present state. Each record is cut down to what its grant allows.
func (s *Store) View() View {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := View{Ledger: s.ledger, Records: make(map[ledger.Unit]Record, len(s.records))}
	for _, g := range s.ledger.Grants {
		if e, ok := s.records[g.Unit]; ok {
			v.Records[g.Unit] = e.record.within(g)
		}
	}
	return v
}

// Digest returns the versions of all that the store holds.
func (s *Store) Digest() Digest {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := Digest{Ledger: s.ledger.Version, Records: make(map[ledger.Unit]uint64, len(s.records))}
	for unit, e := range s.records {
		d.Records[unit] = e.record.Counter
	}
	return d
}

// Behind reports whether d names something newer than the store holds.
func (s *Store) Behind(d Digest) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for unit, counter := range d.Records {
		if counter > s.records[unit].counter() && !s.ledger.IsRevoked(unit) {
			return true
		}
	}
	return d.Ledger.Compare(s.ledger.Version) > 0
}

// Since returns what a store with digest d lacks. The zero Digest yields all.
func (s *Store) Since(d Digest) Batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.ledgerAfter(d.Ledger)
	for _, g := range s.ledger.Grants {
		if e := s.records[g.Unit]; e.counter() > d.Records[g.Unit] {
			b.Records = append(b.Records, e.signed)
		}
	}
	return b
}

// ledgerAfter starts a batch, with the ledger if that is newer than v. The caller holds the lock.
func (s *Store) ledgerAfter(v ledger.Version) (b Batch) {
	if s.ledger.Version.Compare(v) > 0 {
		b.Ledger = s.signed
	}
	return b
}

// Want returns the store's own versions of the ledger and of the records that d names.
func (s *Store) Want(d Digest) Digest {
	s.mu.Lock()
	defer s.mu.Unlock()
	want := Digest{Ledger: s.ledger.Version, Records: make(map[ledger.Unit]uint64, len(d.Records))}
	for unit := range d.Records {
		want.Records[unit] = s.records[unit].counter()
	}
	return want
}

// Supply is Since for a digest from Want: it leaves out the records that d does not name.
func (s *Store) Supply(d Digest) Batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.ledgerAfter(d.Ledger)
	for unit, counter := range d.Records {
		if e := s.records[unit]; e.counter() > counter {
			b.Records = append(b.Records, e.signed)
		}
	}
	return b
}
