package master

import (
	"context"
	"errors"
	"fmt"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/ledger"
)

func (m *master) changeOperators(ctx context.Context, _ agent.Caller, c ledger.OperatorChange) (api.Handover, error) {
	err := m.commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) {
		next, err := ledger.ChangeOperators(l, c)
		if err != nil {
			return l, api.Refuse(err)
		}
		return next, nil
	})
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return api.Handover{}, refusal
	} else if err != nil {
		return api.Handover{}, err
	}
	m.Log.Info("change the model's operators", "now", m.Store.Ledger().Operators)
	return api.Handover{ModelKey: m.Store.Model(), GossipKey: m.GossipKey(), Ledger: m.Store.SignedLedger()}, nil
}

// admitOperator goes through the agent's socket, which only root reaches.
func (m *master) admitOperator(ctx context.Context, key ledger.Key) (api.Handover, error) {
	client, self := api.Local(api.SocketPath(m.Role))
	handover, err := client.ChangeOperators(ctx, self, ledger.OperatorChange{Add: key})
	if err != nil && !api.IsFinal(err) {
		err = fmt.Errorf("%w; this needs root on a master whose agent runs, and a majority of the masters up", err)
	}
	return handover, err
}
