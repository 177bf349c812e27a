package master

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// changeActions are the commands that plan, apply and take back, for a front end that has only actions.
func (m *master) changeActions() map[string]agent.Action {
	return map[string]agent.Action{
		catalog.ActPlan:          m.planHeld,
		catalog.ActApply:         m.applyHeld,
		catalog.ActHistory:       m.showHistory,
		catalog.ActRollback:      m.rollBack,
		catalog.ActResumeRollout: m.resumeRollout,
	}
}

func (m *master) planHeld(ctx context.Context, _ catalog.Args, _ func(string)) (api.Results, error) {
	l := m.Store.Ledger()
	results, err := m.showPlan(ctx, ledger.Proposal{Release: true, Planned: l.PlanID()})
	if err == nil && l.Holds() {
		results["id"] = l.PlanID()
	}
	return results, err
}

func (m *master) showPlan(ctx context.Context, p ledger.Proposal) (api.Results, error) {
	plan, err := m.plan(ctx, agent.Caller{}, p)
	if err != nil {
		return nil, err
	}
	changes := "none"
	if len(plan.Changes) > 0 {
		changes = strings.Join(api.Entry{Changes: plan.Changes}.Summary(), "\n")
	}
	return api.Results{"revision": fmt.Sprint(plan.Revision), "changes": changes, "plan": strings.Join(plan.Lines(), "\n")}, nil
}

// start commits a proposal. The rollout goes on without the action.
func (m *master) start(ctx context.Context, p ledger.Proposal) (api.Results, error) {
	before := m.Store.Ledger().Spec.Revision
	if _, err := m.propose(ctx, p); err != nil {
		return nil, err
	}
	revision, status := m.Store.Ledger().Spec.Revision, "rolling out"
	if revision == before && !p.Resume {
		status = "nothing to change"
	}
	return api.Results{"revision": fmt.Sprint(revision), "status": status}, nil
}

func (m *master) applyHeld(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	if !m.Store.Ledger().Holds() {
		return nil, errors.New("nothing is held; if you have just made a change, wait for the masters' status to show it")
	}
	return m.start(ctx, ledger.Proposal{Release: true, Planned: args[catalog.ParamPlan]})
}

func (m *master) showHistory(ctx context.Context, _ catalog.Args, _ func(string)) (api.Results, error) {
	history, err := m.keyedHistory(ctx, agent.Caller{}, struct{}{})
	if err != nil {
		return nil, err
	}
	var lines []string
	for _, e := range history {
		lines = append(lines, fmt.Sprintf("%d  %s  %s", e.Spec.Revision, e.Time.Format(time.RFC3339), strings.Join(e.Summary(), "; ")))
	}
	return api.Results{"revision": fmt.Sprint(m.Store.Ledger().Spec.Revision), "history": strings.Join(lines, "\n")}, nil
}

func (m *master) rollBack(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
	history, err := m.keyedHistory(ctx, agent.Caller{}, struct{}{})
	if err != nil {
		return nil, err
	}
	p, to, err := ledger.RollBack(m.Store.Ledger(), history.Revisions(), uint64(args.Number(catalog.ParamRevision)))
	if err != nil {
		return nil, err
	}
	log(fmt.Sprintf("the options are those of revision %d", to))
	if args.Bool(catalog.ParamDryRun) {
		return m.showPlan(ctx, p)
	}
	if !args.Bool(catalog.ParamForce) {
		if err := m.refuseLosses(ctx, p); err != nil {
			return nil, err
		}
	}
	return m.start(ctx, p)
}

func (m *master) resumeRollout(ctx context.Context, _ catalog.Args, _ func(string)) (api.Results, error) {
	if _, halted := m.Store.Ledger().Halted(); !halted {
		return nil, errors.New("no rollout is halted")
	}
	return m.start(ctx, ledger.Proposal{Resume: true})
}
