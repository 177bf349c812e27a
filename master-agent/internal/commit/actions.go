package commit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// Actions are the master's actions that change the ledger, for a front end that has only actions.
type Actions struct {
	Unit      *agent.Unit
	Proposals *Proposals
	Planner   *Planner
}

// PlanHeld shows what applying the held options would do.
func (a *Actions) PlanHeld(ctx context.Context, _ catalog.Args, _ func(string)) (api.Results, error) {
	l := a.Unit.Replica.Ledger()
	results, err := a.showPlan(ctx, ledger.Proposal{Release: true, Planned: l.PlanID()})
	if err == nil && l.Holds() {
		results["id"] = l.PlanID()
	}
	return results, err
}

func (a *Actions) showPlan(ctx context.Context, p ledger.Proposal) (api.Results, error) {
	plan, err := a.Planner.Plan(ctx, agent.Caller{}, p)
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
func (a *Actions) start(ctx context.Context, p ledger.Proposal) (api.Results, error) {
	before := a.Unit.Replica.Ledger().Spec.Revision
	if _, err := a.Proposals.Propose(ctx, p); err != nil {
		return nil, err
	}
	revision, status := a.Unit.Replica.Ledger().Spec.Revision, "rolling out"
	if revision == before && !p.Resume {
		status = "nothing to change"
	}
	return api.Results{"revision": fmt.Sprint(revision), "status": status}, nil
}

// ApplyHeld applies the options that are held.
func (a *Actions) ApplyHeld(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	if !a.Unit.Replica.Ledger().Holds() {
		return nil, errors.New("nothing is held; if you have just made a change, wait for the masters' status to show it")
	}
	return a.start(ctx, ledger.Proposal{Release: true, Planned: args[catalog.ParamPlan]})
}

// History lists the changes to the spec, the units and the users.
func (a *Actions) History(ctx context.Context, _ catalog.Args, _ func(string)) (api.Results, error) {
	history, err := a.Planner.History(ctx, agent.Caller{}, struct{}{})
	if err != nil {
		return nil, err
	}
	var lines []string
	for _, item := range history.Timeline() {
		lines = append(lines, fmt.Sprintf("%s  %s  %s  %s", cmp.Or(item.Revision, "-"), item.Time.Format(time.RFC3339), cmp.Or(item.By, "-"), strings.Join(item.Changes, "; ")))
	}
	return api.Results{"revision": fmt.Sprint(a.Unit.Replica.Ledger().Spec.Revision), "history": strings.Join(lines, "\n")}, nil
}

// RollBack brings back the options of an earlier revision.
func (a *Actions) RollBack(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
	history, err := a.Planner.History(ctx, agent.Caller{}, struct{}{})
	if err != nil {
		return nil, err
	}
	p, to, err := ledger.RollBack(a.Unit.Replica.Ledger(), history.Revisions(), uint64(args.Number(catalog.ParamRevision)))
	if err != nil {
		return nil, err
	}
	log(fmt.Sprintf("the options are those of revision %d", to))
	if args.Bool(catalog.ParamDryRun) {
		return a.showPlan(ctx, p)
	}
	if !args.Bool(catalog.ParamForce) {
		if err := a.refuseLosses(ctx, p); err != nil {
			return nil, err
		}
	}
	return a.start(ctx, p)
}

// ResumeRollout ends a halt.
func (a *Actions) ResumeRollout(ctx context.Context, _ catalog.Args, _ func(string)) (api.Results, error) {
	if _, halted := a.Unit.Replica.Ledger().Halted(); !halted {
		return nil, errors.New("no rollout is halted")
	}
	return a.start(ctx, ledger.Proposal{Resume: true})
}

// refuseLosses refuses a proposal that would lose something, since an action cannot ask the operator.
func (a *Actions) refuseLosses(ctx context.Context, p ledger.Proposal) error {
	list, err := a.Planner.Losses(ctx, agent.Caller{}, api.LossQuery{Proposal: p})
	if err == nil && len(list) > 0 {
		err = fmt.Errorf("nothing was changed, since this would %s; pass %s=true to go on", strings.Join(list, "; "), catalog.ParamForce)
	}
	return err
}

// MoveUnit gives a unit's grant a new address.
func (a *Actions) MoveUnit(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	unit, err := ledger.ParseUnit(args[catalog.ParamUnit])
	if err != nil {
		return nil, err
	}
	address, err := netip.ParseAddr(args[catalog.ParamAddress])
	if err != nil {
		return nil, fmt.Errorf("%q is not an IPv4 address", args[catalog.ParamAddress])
	}
	if _, err := a.Proposals.Propose(ctx, ledger.Proposal{Move: &ledger.Move{Unit: unit, Address: address}}); err != nil {
		return nil, err
	}
	return api.Results{"unit": string(unit), "address": address.String()}, nil
}

// EvictUnit removes a unit whose machine is dead.
func (a *Actions) EvictUnit(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	unit, err := ledger.ParseUnit(args[catalog.ParamUnit])
	if err != nil {
		return nil, err
	}
	if slices.Contains(a.Unit.Reachable(), unit) {
		return nil, fmt.Errorf("%s still answers, so its pods may be running; stop its machine, or run: %s", unit, a.Unit.Replica.Ledger().Command("remove-unit "+string(unit)))
	}
	l, results := a.Unit.Replica.Ledger(), api.Results{"unit": string(unit), "status": "leaving"}
	if g, _ := l.Grant(unit); g.Role == catalog.Master {
		results[api.ResultWarning] = ledger.RotationAdvice(l, unit)
	}
	if _, err := a.Proposals.Propose(ctx, ledger.Proposal{Depart: &ledger.Departure{Units: []ledger.Unit{unit}, Force: true}}); err != nil {
		return nil, err
	}
	return results, nil
}

// Unfence lifts a removed unit's fence, once its machine is known to be off.
func (a *Actions) Unfence(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	unit, err := ledger.ParseUnit(args[catalog.ParamUnit])
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(a.Unit.Replica.Ledger().Fences, func(f ledger.Fence) bool { return f.Unit == unit }) {
		return nil, fmt.Errorf("%s is not fenced; status lists those that are", unit)
	}
	if _, err := a.Proposals.Propose(ctx, ledger.Proposal{Clear: unit}); err != nil {
		return nil, err
	}
	return api.Results{"unit": string(unit), "status": "lifting"}, nil
}
