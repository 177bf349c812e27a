package model

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

// commitAt first gives the master the folder's ledger, if that is newer than its own.
// A master whose machine was reverted would otherwise build on what it has forgotten.
func (m *Model) commitAt(ctx context.Context, master api.Peer, ask func(api.Peer) (ledger.Signed, error)) (ledger.Signed, error) {
	theirs, err := m.Client.Summary(ctx, master)
	if err != nil {
		return nil, err
	}
	if theirs.Ledger.Compare(m.Ledger().Version) < 0 {
		// An older agent has no such call, and may only be a moment behind.
		if err := m.Client.OfferLedger(ctx, master, m.Store.SignedLedger()); err != nil && !api.IsFinal(err) {
			return nil, err
		}
	}
	signed, err := ask(master)
	if refusal, ok := errors.AsType[*api.Error](err); ok && (refusal.Status == http.StatusBadRequest || refusal.Status == http.StatusNotFound) {
		err = fmt.Errorf("%w; if %s runs an older Coven, first run: %s", err, master.Unit, m.Command("refresh"))
	}
	return signed, err
}

// Propose has the masters commit a proposal, and returns the ledger that holds it.
func (m *Model) Propose(ctx context.Context, p ledger.Proposal) (ledger.Ledger, error) {
	return m.Commit(ctx, func(master api.Peer) (ledger.Signed, error) { return m.Client.Propose(ctx, master, p) })
}

// Commit asks the masters for a change, and returns the ledger that holds it.
// It tries for a while, since an election takes some seconds.
func (m *Model) Commit(ctx context.Context, ask func(api.Peer) (ledger.Signed, error)) (ledger.Ledger, error) {
	const timeout = 20 * time.Second
	for deadline := time.Now().Add(timeout); ; {
		signed, err := api.AskMasters(m.Store.View(), func(master api.Peer) (ledger.Signed, error) { return m.commitAt(ctx, master, ask) })
		if err == nil {
			return m.Accept(signed)
		}
		if api.IsFinal(err) {
			return ledger.Ledger{}, err
		}
		if !waiting.Sleep(ctx, PollEvery) {
			return ledger.Ledger{}, ctx.Err()
		}
		if time.Now().After(deadline) {
			return ledger.Ledger{}, fmt.Errorf("%w; a change needs a majority of the masters up and in touch", err)
		}
		if _, err := m.Observe(ctx); err != nil {
			return ledger.Ledger{}, err
		}
	}
}

// Accept checks and stores a ledger that a master has committed.
func (m *Model) Accept(signed ledger.Signed) (ledger.Ledger, error) {
	l, err := ledger.Open(m.State.ModelKey, signed)
	if err == nil {
		err = m.Store.MergeLedger(signed)
	}
	if err != nil {
		return l, err
	}
	// The change is committed, and the folder's copy is only a cache.
	_ = m.saveView()
	return l, nil
}
