package model

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"

	"coven/shared/agent/api"
	"coven/shared/ledger"
)

// Operator is the key that this folder proves.
func (m *Model) Operator() ledger.Key {
	return ledger.KeyOf(ed25519.NewKeyFromSeed(m.state.OperatorSeed))
}

// RemoveOperator takes another operator's key out of the ledger.
func (m *Model) RemoveOperator(ctx context.Context, key ledger.Key) error {
	if key == m.Operator() {
		return errors.New("that is this folder's own key; have another operator remove it")
	}
	if !slices.Contains(m.Ledger().Operators, key) {
		return fmt.Errorf("%s is no operator's key; see: %s", key, m.command("operators"))
	}
	handover, err := api.AskMasters(m.Store.View(), func(master api.Peer) (api.Handover, error) {
		return m.client.ChangeOperators(ctx, master, ledger.OperatorChange{Remove: key})
	})
	if err == nil {
		_, err = m.accept(handover.Ledger)
	}
	return err
}
