package master

import (
	"context"
	"fmt"
	"net/http"

	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/nodes"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
)

// routes lists the calls that a master answers, and who may make each.
func (m *master) routes() []agent.Route {
	anyMaster := func(c agent.Caller) bool { return c.Role == catalog.Master }
	aliveMaster := func(c agent.Caller) bool { return anyMaster(c) && c.Alive() }
	anyUnit := func(c agent.Caller) bool { return c.Unit != "" }
	anyNode := func(c agent.Caller) bool { return c.Role.IsNode() }
	// Juju tells a unit of its removal, and not the masters.
	jujuUnit := func(c agent.Caller) bool { return !c.Operator && m.unit.Replica.Ledger().Juju }
	// onlyRemoved refuses every unit that has a grant, and every operator. The server admits removed
	// units to this route by itself, and only they have a cleanup to report.
	onlyRemoved := func(agent.Caller) bool { return false }
	pauses := &nodes.Pauses{Secrets: m.secrets}

	return []agent.Route{
		{Pattern: "POST " + api.ProposalsPath, Allow: agent.Operators, Handle: agent.JSON(m.proposals.FromOperator)},
		{Pattern: "POST " + api.OperatorsPath, Allow: agent.Operators, Handle: agent.JSON(m.users.ChangeOperators)},
		{Pattern: "POST " + api.UsersPath, Allow: agent.Operators, Handle: agent.JSON(m.users.Change)},
		{Pattern: "POST " + api.DeparturePath, Allow: jujuUnit, Handle: agent.JSON(m.proposals.Depart)},
		{Pattern: "POST " + api.CleanedPath, Allow: onlyRemoved, Handle: agent.JSON(m.proposals.Cleaned)},
		{Pattern: "POST " + api.PlanPath, Allow: agent.Operators, Handle: agent.JSON(m.planner.Plan)},
		{Pattern: "POST " + api.LossesPath, Allow: agent.Operators, Handle: agent.JSON(m.planner.Losses)},
		{Pattern: "GET " + api.HistoryPath, Allow: agent.Operators, Handle: agent.JSON(m.planner.History)},
		{Pattern: "GET " + api.BackupPath, Allow: agent.Operators, Handle: m.backups.Send},
		{Pattern: "GET " + api.StoredBackupsPath, Allow: agent.Operators, Handle: agent.JSON(m.offsite.Stored)},
		{Pattern: "GET " + api.SecretKeyPath, Allow: agent.Operators, Handle: agent.JSON(m.secrets.SupplySecretKey)},
		{Pattern: "POST " + api.CertificatesPath, Allow: agent.Anyone, Handle: agent.JSON(m.secrets.Sign)},
		{Pattern: "GET " + api.SecretsPath, Allow: aliveMaster, Handle: agent.JSON(m.secrets.SupplyKeys)},
		{Pattern: "GET " + api.VaultPath + "{ref}", Allow: anyUnit, Handle: m.secrets.SupplyVault},
		{Pattern: "POST " + api.PromotionPath, Allow: aliveMaster, Handle: agent.JSON(m.promote)},
		{Pattern: "POST " + api.CordonPath, Allow: anyNode, Handle: withAPIServer(agent.Task(pauses.Cordon))},
		{Pattern: "GET " + api.ConnectivityPath, Allow: anyMaster, Handle: agent.JSON(m.election.Connectivity.Answer)},
	}
}

func (m *master) promote(ctx context.Context, c agent.Caller, _ struct{}) (none struct{}, err error) {
	keys, err := m.secrets.Require()
	if err != nil {
		return none, err
	}
	return none, m.members(keys, m.unit.Log).Promote(ctx, c.Grant)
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
