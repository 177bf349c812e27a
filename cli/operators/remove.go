package operators

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/ledger"
)

// Remove takes another operator's key out of the ledger.
func Remove(ctx context.Context, m *model.Model, key ledger.Key) error {
	if key == m.Operator() {
		return errors.New("that is this folder's own key; have another operator remove it")
	}
	if !slices.Contains(m.Ledger().Operators, key) {
		return fmt.Errorf("%s is no operator's key; see: %s", key, m.Command("operators"))
	}
	handover, err := api.AskMasters(m.Store.View(), func(master api.Peer) (api.Handover, error) {
		return m.Client.ChangeOperators(ctx, master, ledger.OperatorChange{Remove: key})
	})
	if err == nil {
		_, err = m.Accept(handover.Ledger)
	}
	return err
}
