package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"coven/shared/agent/api"
	"coven/shared/format"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
)

const (
	// ledgerSources bounds the units that are asked for their ledger at once.
	ledgerSources = 16
	// ledgerTimeout is how long they have to answer.
	ledgerTimeout = 2 * time.Second
)

var errLedgerLost = errors.New("the unit's copy of the ledger is lost")

// Replica is the unit's copy of the ledger and of its peers' records, in memory and on disk.
type Replica struct {
	// Store is nil until the unit's state is loaded.
	Store *relation.Store

	self   *Identity
	dir    string
	wake   func()
	saving sync.Mutex
	// caughtUp is set once another unit has answered CatchUp.
	caughtUp atomic.Bool
}

// View returns the ledger and the records.
func (r *Replica) View() relation.View { return r.Store.View() }

// Ledger returns the newest ledger that the unit has.
func (r *Replica) Ledger() ledger.Ledger { return r.Store.Ledger() }

// Grant returns the unit's own grant. It is zero once the unit is removed.
func (r *Replica) Grant() ledger.Grant {
	g, _ := r.Ledger().Grant(r.self.Name)
	return g
}

// Accept merges a ledger, and has it on disk before it returns.
func (r *Replica) Accept(signed ledger.Signed) error {
	if err := r.Store.MergeLedger(signed); err != nil {
		return err
	}
	return r.saveLedger()
}

// AcceptRestored is Accept for a restore by this master or another granted one, which may have made new keys.
func (r *Replica) AcceptRestored(signed ledger.Signed) error {
	if err := r.Store.MergeRestored(signed); err != nil {
		return err
	}
	return r.saveLedger()
}

// Learn is like Accept, but ignores a failed write, since the ledger is committed
// all the same. The next pass repeats the write, and reports it if it fails again.
func (r *Replica) Learn(signed ledger.Signed) error {
	err := r.Store.MergeLedger(signed)
	if err == nil && r.saveLedger() != nil {
		r.wake()
	}
	return err
}

// CatchUp asks other units for a newer ledger, unless one has answered since the agent
// started. A master does this before it commits: its disks may have been reverted to an
// earlier state, and gossip may not have brought the newer ledger yet.
func (r *Replica) CatchUp(ctx context.Context) {
	if r.caughtUp.Load() {
		return
	}
	var sources []ledgerSource
	for _, g := range r.Ledger().Select(func(g ledger.Grant) bool { return g.Unit != r.self.Name }) {
		sources = append(sources, func(ctx context.Context) (ledger.Signed, error) { return r.self.Client.Ledger(ctx, api.PeerOf(g)) })
	}
	rand.Shuffle(len(sources), func(i, j int) { sources[i], sources[j] = sources[j], sources[i] })
	answered := false
	for _, signed := range collectLedgers(ctx, sources) {
		answered = r.Learn(signed) == nil || answered
	}
	r.caughtUp.CompareAndSwap(false, answered)
}

func (r *Replica) path(name string) string { return filepath.Join(r.dir, name) }

// load reads the stored ledger and records.
func (r *Replica) load(log *slog.Logger) error {
	signed, err := host.Load[ledger.Signed](r.path(ledgerFile))
	if err == nil {
		if r.Store, err = relation.NewStore(r.self.modelKey, signed); err != nil {
			err = fmt.Errorf("cannot read %s: %w", r.path(ledgerFile), err)
		}
	}
	if errors.Is(err, format.ErrNewer) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", errLedgerLost, err)
	}
	if g, ok := r.Store.Ledger().Grant(r.self.Name); ok && g.Key != ledger.KeyOf(r.self.key) {
		return fmt.Errorf("%s was granted to another key; remove it with --force and add a new unit", r.self.Name)
	}
	for _, name := range []string{recordFile, peersFile} {
		records, err := host.LoadOptional[[]ledger.Signed](r.path(name))
		if err == nil {
			err = r.Store.Merge(relation.Batch{Records: records})
		}
		if errors.Is(err, format.ErrNewer) {
			return fmt.Errorf("cannot use %s: %w", r.path(name), err)
		}
		// Records come back by gossip, so their loss is no reason to stop.
		if err != nil && !errors.Is(err, relation.ErrNoGrant) {
			log.Warn("stored records are lost", "error", err)
		}
	}
	return nil
}

// saveLedger reads and writes under one lock, so that an older ledger never overwrites a newer one.
func (r *Replica) saveLedger() error {
	r.saving.Lock()
	defer r.saving.Unlock()
	return host.Save(r.path(ledgerFile), r.Store.SignedLedger())
}

func (r *Replica) savePeers() error {
	return host.Save(r.path(peersFile), r.Store.Since(relation.Digest{}).Records)
}

type ledgerSource func(context.Context) (ledger.Signed, error)

// collectLedgers asks the sources at once, and returns what they gave in time.
func collectLedgers(ctx context.Context, sources []ledgerSource) (ledgers []ledger.Signed) {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, ask := range sources[:min(len(sources), ledgerSources)] {
		wg.Go(func() {
			if signed, err := ask(ctx); err == nil {
				mu.Lock()
				defer mu.Unlock()
				ledgers = append(ledgers, signed)
			}
		})
	}
	wg.Wait()
	return ledgers
}
