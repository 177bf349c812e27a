package master

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

const restartTimeout = 5 * time.Minute

func (m *master) actions() map[string]agent.Action {
	actions := m.Actions()
	actions[catalog.ActDefragment] = m.etcdMember().Defragment
	actions[catalog.ActEtcdStatus] = m.etcdMember().Status
	actions[catalog.ActEvictUnit] = m.evictUnit
	actions[catalog.ActGetKubeconfig] = m.secrets.GetKubeconfig
	actions[catalog.ActMoveUnit] = m.moveUnit
	actions[catalog.ActUnfence] = m.unfence
	actions[catalog.ActRestart] = m.restart
	return actions
}

func (m *master) moveUnit(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	unit, err := ledger.ParseUnit(args[catalog.ParamUnit])
	if err != nil {
		return nil, err
	}
	address, err := netip.ParseAddr(args[catalog.ParamAddress])
	if err != nil {
		return nil, fmt.Errorf("%q is not an IPv4 address", args[catalog.ParamAddress])
	}
	if _, err := m.propose(ctx, ledger.Proposal{Move: &ledger.Move{Unit: unit, Address: address}}); err != nil {
		return nil, err
	}
	return api.Results{"unit": string(unit), "address": address.String()}, nil
}

func (m *master) evictUnit(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	unit, err := ledger.ParseUnit(args[catalog.ParamUnit])
	if err != nil {
		return nil, err
	}
	if slices.Contains(m.Alive(), unit) {
		return nil, fmt.Errorf("%s still answers, so its pods may be running; stop its machine, or run: %s", unit, m.Store.Ledger().Command("remove-unit "+string(unit)))
	}
	if _, err := m.propose(ctx, ledger.Proposal{Depart: &ledger.Departure{Units: []ledger.Unit{unit}, Force: true}}); err != nil {
		return nil, err
	}
	return api.Results{"unit": string(unit), "status": "leaving"}, nil
}

func (m *master) restart(ctx context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
	ctx, cancel := context.WithTimeout(ctx, restartTimeout)
	defer cancel()
	results, err := m.Restart(ctx, log)
	if err != nil {
		return results, err
	}
	return results, m.pods.Restart(ctx, results, log)
}
