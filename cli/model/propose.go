package model

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// proposeTo first gives the master the folder's ledger, if that is newer than its own.
// A master whose machine was reverted would otherwise build on what it has forgotten.
func (m *Model) proposeTo(ctx context.Context, master api.Peer, p ledger.Proposal) (ledger.Signed, error) {
	theirs, err := m.client.Summary(ctx, master)
	if err != nil {
		return nil, err
	}
	if theirs.Ledger.Compare(m.Ledger().Version) < 0 {
		// An older agent has no such call, and may only be a moment behind.
		if err := m.client.OfferLedger(ctx, master, m.Store.SignedLedger()); err != nil && !api.IsFinal(err) {
			return nil, err
		}
	}
	signed, err := m.client.Propose(ctx, master, p)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusBadRequest {
		err = fmt.Errorf("%w; if %s runs an older Coven, first run: %s", err, master.Unit, m.command("refresh"))
	}
	return signed, err
}

// secretKey returns the key with which to compare secret values to the ledger's references.
// It is nil if no master gives it, and values then count as changed unless the references are plain.
func (m *Model) secretKey(ctx context.Context) spec.SecretKey {
	if m.state.SecretKey == nil && len(m.Ledger().SecretRefs()) > 0 {
		m.state.SecretKey, _ = api.AskMasters(m.Store.View(), func(master api.Peer) (spec.SecretKey, error) {
			ctx, cancel := context.WithTimeout(ctx, m.Machines.Provider.Traits().CallTimeout)
			defer cancel()
			return m.client.SecretKey(ctx, master)
		})
	}
	return m.state.SecretKey
}
