package master

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"coven/master-agent/internal/authority"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node"
)

const restartTimeout = 5 * time.Minute

func (m *master) actions() map[string]agent.Action {
	actions := m.Actions()
	actions[catalog.ActDefragment] = m.etcdMember().Defragment
	actions[catalog.ActEtcdStatus] = m.etcdMember().Status
	actions[catalog.ActEvictUnit] = m.evictUnit
	actions[catalog.ActGetKubeconfig] = m.getKubeconfig
	actions[catalog.ActMoveUnit] = m.moveUnit
	actions[catalog.ActUnfence] = m.unfence
	actions[catalog.ActRestart] = m.restart
	return actions
}

// getKubeconfig returns a path, since results are logged and a key must not be.
func (m *master) getKubeconfig(context.Context, catalog.Args, func(string)) (api.Results, error) {
	held, err := m.founded()
	if err != nil {
		return nil, err
	}
	credential, err := held.Kubernetes.Credential(authority.Operator(), authority.Life)
	if err != nil {
		return nil, err
	}
	l := m.Store.Ledger()
	server := m.Grant().APIServer().String()
	if endpoint := l.Spec.Cluster().APIEndpoint; endpoint.Host != "" {
		server = endpoint.String()
	}
	data, err := credential.Kubeconfig(l.Model, server)
	if err != nil {
		return nil, err
	}
	file := host.Secret(m.Path("kubeconfig"), data)
	return api.Results{"path": file.Path, "server": "https://" + server}, file.Write()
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
	for _, c := range components {
		log("restarting " + c.name)
		if err := m.CRI().StopContainer(ctx, c.name); err != nil {
			return results, err
		}
		if err := node.AwaitHealthy(ctx, c.name, prober, c.health); err != nil {
			return results, err
		}
		results[c.name] = "restarted"
	}
	return results, nil
}
