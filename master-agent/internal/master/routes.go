package master

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/kube"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node"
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
		{Pattern: "GET " + api.SecretKeyPath, Allow: agent.Operators, Handle: agent.JSON(m.supplySecretKey)},
		{Pattern: "POST " + api.CertificatesPath, Allow: agent.Anyone, Handle: agent.JSON(m.sign)},
		{Pattern: "GET " + api.SecretsPath, Allow: masters, Handle: agent.JSON(m.supplySecrets)},
		{Pattern: "GET " + api.VaultPath + "{ref}", Allow: nodes, Handle: m.supplyVault},
		// The server lets removed units through to this, and no other caller has any use for it.
		{Pattern: "POST " + api.CleanedPath, Allow: func(agent.Caller) bool { return false }, Handle: agent.JSON(m.cleaned)},
		{Pattern: "POST " + api.PromotionPath, Allow: masters, Handle: agent.JSON(m.promote)},
		{Pattern: "POST " + api.CordonPath, Allow: nodes, Handle: withAPIServer(agent.Task(m.cordon))},
	}
}

// withAPIServer sends the caller on to another master while this one's API server is down.
func withAPIServer(handle agent.Handler) agent.Handler {
	return func(w http.ResponseWriter, r *http.Request, c agent.Caller) error {
		if err := node.Healthy(r.Context(), prober, components[0].health); err != nil {
			return fmt.Errorf("the API server is not ready: %w", err)
		}
		return handle(w, r, c)
	}
}

func (m *master) propose(ctx context.Context, p ledger.Proposal) (ledger.Signed, error) {
	held, c, err := m.local()
	if err == nil {
		err = m.Deposit(p.Secrets)
	}
	if err != nil {
		return nil, err
	}
	signed, err := m.commitTo(ctx, held, c, func(l ledger.Ledger) (ledger.Ledger, error) {
		next, err := m.applyOrHold(l, ledger.KeySecrets(l, p, held.secretKey()))
		if err != nil {
			return l, api.Refuse(err)
		}
		if p.Depart != nil {
			err = m.members(held).CheckDepartures(ctx, next)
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
	held, c, err := m.local()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	signed, err := m.commitTo(ctx, held, c, edit)
	if err != nil {
		return fmt.Errorf("cannot commit to etcd: %w", err)
	}
	return m.Learn(signed)
}

// founded returns the master's powers, once they are those of a cluster.
func (m *master) founded() (*powers, error) {
	if !m.Store.Ledger().Founded() {
		return nil, errors.New("the cluster is not founded yet")
	}
	return m.held()
}

func (m *master) sign(_ context.Context, c agent.Caller, r api.CertificateRequest) (api.Certificate, error) {
	held, err := m.founded()
	if err != nil {
		return api.Certificate{}, err
	}
	subject, life := authority.Operator(), authority.Life
	if !c.Operator {
		life = m.Store.Ledger().Spec.CertificateLife()
		subject, err = authority.For(m.Store.Ledger(), c.Grant, r.Purpose)
	} else if r.Purpose != api.Admin {
		err = fmt.Errorf("an operator is not entitled to a certificate for %.40q", r.Purpose)
	}
	if err != nil {
		return api.Certificate{}, api.Errorf(http.StatusForbidden, "%v", err)
	}
	cert, err := held.Kubernetes.Sign(subject, r.PublicKey, life)
	if err != nil {
		return cert, api.Errorf(http.StatusBadRequest, "%v", err)
	}
	m.Log.Info("sign a certificate", "purpose", r.Purpose, "user", subject.User)
	return cert, nil
}

func (m *master) signOwn(ctx context.Context, r api.CertificateRequest) (api.Certificate, error) {
	return m.sign(ctx, agent.Caller{Grant: m.Grant()}, r)
}

func (m *master) supplySecrets(_ context.Context, c agent.Caller, _ struct{}) (api.Secrets, error) {
	held, err := m.founded()
	if err != nil {
		return api.Secrets{}, err
	}
	m.Log.Info("supply the cluster's secrets", "unit", c.Unit)
	return held.Secrets, nil
}

// cordon acts on the caller's own node, and no other.
func (m *master) cordon(ctx context.Context, c agent.Caller, r api.Cordon, log func(string)) error {
	held, err := m.founded()
	if err != nil {
		return err
	}
	if !r.Drain {
		if !c.Alive() {
			return fmt.Errorf("%s is being removed", c.Unit)
		}
		ctx, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		return held.kube.Cordon(ctx, c.Node, false)
	}
	if _, busy := m.draining.LoadOrStore(c.Unit, true); busy {
		return fmt.Errorf("%s is being drained already", c.Node)
	}
	defer m.draining.Delete(c.Unit)
	deadline, loss := time.Now().Add(r.Timeout), allowedLoss(r)
	for said := ""; ; {
		step, cancel := context.WithTimeout(ctx, dutyTimeout)
		err := cmp.Or(held.kube.Drain(step, c.Node, loss), held.kube.Claim(step, c.Node))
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
