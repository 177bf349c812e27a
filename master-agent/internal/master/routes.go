package master

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/kube"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

func (m *master) routes() []agent.Route {
	masters := func(c agent.Caller) bool { return c.Role == catalog.Master && c.Alive() }
	nodes := func(c agent.Caller) bool { return c.Role.IsNode() }
	// Juju tells a unit of its removal, and not the masters.
	jujuUnits := func(c agent.Caller) bool { return !c.Operator && m.Store.Ledger().Juju }
	return []agent.Route{
		{Pattern: "POST " + api.ProposalsPath, Allow: agent.Operators, Handle: agent.JSON(
			func(ctx context.Context, _ agent.Caller, p ledger.Proposal) (ledger.Signed, error) {
				return m.propose(ctx, p)
			},
		)},
		{Pattern: "POST " + api.DeparturePath, Allow: jujuUnits, Handle: agent.JSON(
			func(ctx context.Context, c agent.Caller, _ struct{}) (ledger.Signed, error) {
				return m.propose(ctx, ledger.Proposal{Depart: &ledger.Departure{Units: []ledger.Unit{c.Unit}}})
			},
		)},
		{Pattern: "POST " + api.PlanPath, Allow: agent.Operators, Handle: agent.JSON(m.planKeyed)},
		{Pattern: "POST " + api.LossesPath, Allow: agent.Operators, Handle: agent.JSON(m.losses)},
		{Pattern: "GET " + api.HistoryPath, Allow: agent.Operators, Handle: agent.JSON(m.keyedHistory)},
		{Pattern: "GET " + api.SecretKeyPath, Allow: agent.Operators, Handle: agent.JSON(m.secrets.SupplySecretKey)},
		{Pattern: "POST " + api.CertificatesPath, Allow: agent.Anyone, Handle: agent.JSON(m.secrets.Sign)},
		{Pattern: "GET " + api.SecretsPath, Allow: masters, Handle: agent.JSON(m.secrets.SupplyKeys)},
		{Pattern: "GET " + api.VaultPath + "{ref}", Allow: nodes, Handle: m.secrets.SupplyVault},
		// The server lets removed units through to this, and no other caller has any use for it.
		{Pattern: "POST " + api.CleanedPath, Allow: func(agent.Caller) bool { return false }, Handle: agent.JSON(m.cleaned)},
		{Pattern: "POST " + api.PromotionPath, Allow: masters, Handle: agent.JSON(m.promote)},
		{Pattern: "POST " + api.CordonPath, Allow: nodes, Handle: withAPIServer(agent.Task(m.cordon))},
	}
}

// withAPIServer sends the caller on to another master while this one's API server is down.
func withAPIServer(handle agent.Handler) agent.Handler {
	return func(w http.ResponseWriter, r *http.Request, c agent.Caller) error {
		if err := controlplane.CheckAPIServer(r.Context()); err != nil {
			return fmt.Errorf("the API server is not ready: %w", err)
		}
		return handle(w, r, c)
	}
}

func (m *master) propose(ctx context.Context, p ledger.Proposal) (ledger.Signed, error) {
	keys, c, err := m.secrets.OwnEtcd()
	if err == nil {
		err = m.Deposit(p.Secrets)
	}
	if err != nil {
		return nil, err
	}
	signed, err := m.commitTo(ctx, keys, c, func(l ledger.Ledger) (ledger.Ledger, error) {
		next, err := m.applyOrHold(l, ledger.KeySecrets(l, p, keys.SecretKey()))
		if err != nil {
			return l, api.Refuse(err)
		}
		if p.Depart != nil {
			err = m.members(keys).CheckDepartures(ctx, next)
		}
		return next, cmp.Or(err, m.checkSecrets(l, next), m.checkSpec(l, next), m.checkExtras(l, next, nil))
	})
	if err != nil && !api.IsFinal(err) {
		return nil, fmt.Errorf("%s cannot commit the change: %w", m.Name, err)
	} else if err != nil {
		return nil, err
	}
	return signed, m.Learn(signed)
}

// commit makes a change of the masters' own to the ledger.
func (m *master) commit(ctx context.Context, edit func(ledger.Ledger) (ledger.Ledger, error)) error {
	keys, c, err := m.secrets.OwnEtcd()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	signed, err := m.commitTo(ctx, keys, c, edit)
	if err != nil {
		return fmt.Errorf("cannot commit to etcd: %w", err)
	}
	return m.Learn(signed)
}

// cordon acts on the caller's own node, and no other.
func (m *master) cordon(ctx context.Context, c agent.Caller, r api.Cordon, log func(string)) error {
	keys, err := m.secrets.Founded()
	if err != nil {
		return err
	}
	if !r.Drain {
		if !c.Alive() {
			return fmt.Errorf("%s is being removed", c.Unit)
		}
		ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
		defer cancel()
		return keys.Kube.Cordon(ctx, c.Node, false)
	}
	if _, busy := m.draining.LoadOrStore(c.Unit, true); busy {
		return fmt.Errorf("%s is being drained already", c.Node)
	}
	defer m.draining.Delete(c.Unit)
	deadline, loss := time.Now().Add(r.Timeout), allowedLoss(r)
	for said := ""; ; {
		step, cancel := context.WithTimeout(ctx, dutyTimeout)
		err := cmp.Or(keys.Kube.Drain(step, c.Node, loss), keys.Kube.Claim(step, c.Node))
		cancel()
		switch {
		case err == nil:
			return nil
		case errors.Is(err, kube.ErrWouldLose):
			return fmt.Errorf("cannot drain %s: %w", c.Node, err)
		case time.Now().After(deadline) || !waiting.Sleep(ctx, busyEvery):
			return fmt.Errorf("cannot drain %s in %s: %w; the node stays cordoned until it is resumed", c.Node, r.Timeout, err)
		case err.Error() != said:
			said = err.Error()
			log(said)
		}
	}
}
