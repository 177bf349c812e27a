package unit

import (
	"context"
	"slices"

	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// agentClient calls the unit's own agent, over its socket.
type agentClient struct {
	client *api.Client
	peer   api.Peer
	master bool
	// modelKey points into the unit's state, since a hook may install the agent and then call it.
	modelKey *ledger.Key
}

func newAgentClient(m *machine) agentClient {
	client, peer := api.Local(api.SocketPath(m.role))
	return agentClient{client, peer, m.isMaster(), &m.state.ModelKey}
}

// snapshot is what the agent knew of the cluster when it was asked.
type snapshot struct {
	view   relation.View
	signed ledger.Signed
	alive  []ledger.Unit
	// secretKey is nil on any unit but a master that holds the cluster's keys.
	secretKey spec.SecretKey
}

// apply predicts the ledger after a proposal. It keys the proposal's secrets as the
// masters will, so that an unchanged secret is no change.
func (s snapshot) apply(p ledger.Proposal) (ledger.Ledger, error) {
	return ledger.Apply(s.view.Ledger, ledger.KeySecrets(s.view.Ledger, p, s.secretKey))
}

// lost reports whether a unit is silent in gossip.
func (s snapshot) lost(unit ledger.Unit) bool { return !slices.Contains(s.alive, unit) }

// votes reports whether a master is a voting member of etcd.
func (s snapshot) votes(unit ledger.Unit) bool {
	g, granted := s.view.Grant(unit)
	peers := s.view.Records[unit].Peers
	return granted && g.Alive() && peers != nil && peers.Etcd == relation.Voter
}

func (a agentClient) snapshot(ctx context.Context) (snapshot, error) {
	answer, err := a.client.View(ctx, a.peer)
	if err != nil {
		return snapshot{}, err
	}
	store, err := relation.NewStore(*a.modelKey, answer.Ledger)
	if err != nil {
		return snapshot{}, err
	}
	// Merge refuses only records that this ledger does not grant, and they are of no use here.
	_ = store.Merge(answer.Batch)
	s := snapshot{view: store.View(), signed: answer.Ledger, alive: answer.Reachable}
	if a.master {
		// A master that is still joining has no key, and proposes nothing yet.
		s.secretKey, _ = a.client.SecretKey(ctx, a.peer)
	}
	return s, nil
}

// propose has the masters commit a proposal, and puts the resulting ledger into s.
func (a agentClient) propose(ctx context.Context, s *snapshot, proposal ledger.Proposal) error {
	signed, err := a.client.Propose(ctx, a.peer, proposal)
	if err != nil {
		return err
	}
	l, err := ledger.Open(*a.modelKey, signed)
	if err == nil {
		s.view.Ledger, s.signed = l, signed
	}
	return err
}

func (a agentClient) record(ctx context.Context) (relation.Record, error) {
	return a.client.Record(ctx, a.peer)
}
