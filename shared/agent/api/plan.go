package api

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// Masters serve the first two routes. Every node serves the third, to masters.
const (
	PlanPath      = "/v1/plan"
	HistoryPath   = "/v1/history"
	RehearsalPath = "/v1/rehearsal"
)

// PlanTimeout is how long a master may take to collect every node's rehearsal.
const PlanTimeout = 2 * time.Minute

// Rehearsal asks a node what a spec would do to it.
type Rehearsal struct {
	Spec spec.Spec `json:"spec"`
	// Secrets are those of the spec that the node is entitled to.
	Secrets spec.Secrets `json:"secrets,omitempty"`
	// Committing is set if a master commits the spec next. The front end has then done its part, and must have left nothing missing.
	Committing bool `json:"committing,omitempty"`
}

// Plan is what a proposal would do.
type Plan struct {
	// Revision is that of the spec which the plan starts from.
	Revision uint64        `json:"revision"`
	Changes  []spec.Change `json:"changes"`
	// Units has every node, masters first.
	Units    []UnitPlan `json:"units"`
	Addons   []Addon    `json:"addons,omitempty"`
	Warnings []string   `json:"warnings,omitempty"`
	// Losses are what the change deletes or switches off. They need the operator's yes.
	Losses []string `json:"losses,omitempty"`
}

// UnitPlan is what a node reports that it would do.
type UnitPlan struct {
	Unit ledger.Unit `json:"unit"`
	phase.Effects
	// MayRestart lists components that exit by themselves if their lease runs out meanwhile.
	MayRestart []string `json:"may-restart,omitempty"`
	// Failure is why the node has no plan.
	Failure string `json:"failure,omitempty"`
}

// Addon is a change to one of the add-ons' objects.
type Addon struct {
	// Verb is "create", "apply" or "delete".
	Verb   string `json:"verb"`
	Object string `json:"object"`
	// Restarts is set if the object's pods are replaced.
	Restarts bool `json:"restarts,omitempty"`
}

// Lines describes what the plan does to the units and the add-ons.
func (p Plan) Lines() (lines []string) {
	var idle []string
	for _, u := range p.Units {
		if u.Changes == 0 && u.Failure == "" {
			idle = append(idle, string(u.Unit))
			continue
		}
		lines = append(append(lines, string(u.Unit)+":"), u.lines()...)
	}
	if len(p.Addons) > 0 {
		lines = append(lines, "add-ons:")
	}
	for _, a := range p.Addons {
		line := "  " + a.Verb + " " + a.Object
		if a.Restarts {
			line += ", which replaces its pods"
		}
		lines = append(lines, line)
	}
	if idle != nil {
		lines = append(lines, "no file changes and nothing restarts on "+strings.Join(idle, ", "))
	}
	for _, warning := range p.Warnings {
		lines = append(lines, "WARNING "+warning)
	}
	if len(p.Losses) > 0 {
		lines = append(lines, "the change needs a yes, since it would:")
	}
	for _, loss := range p.Losses {
		lines = append(lines, "  "+loss)
	}
	return lines
}

func (u UnitPlan) lines() (lines []string) {
	if u.Failure != "" {
		return []string{"  has no plan: " + u.Failure}
	}
	if u.Drain != "" {
		lines = append(lines, "  drain the node, since "+u.Drain)
	}
	for _, path := range u.Files {
		lines = append(lines, "  change "+path)
	}
	for _, what := range u.Others {
		lines = append(lines, "  "+what)
	}
	for _, name := range u.Restarts {
		lines = append(lines, "  restart "+name)
	}
	if len(u.MayRestart) > 0 {
		lines = append(lines, fmt.Sprintf("  %s restart by themselves if the only API server is away for 10 s", strings.Join(u.MayRestart, " and ")))
	}
	return lines
}

// Entry is a revision in the history, with how it differs from the one before.
type Entry struct {
	ledger.Revision
	Changes []spec.Change `json:"changes"`
	// By is who made the revision, if that is known.
	By string `json:"by,omitempty"`
	// Events are the changes to units, operators and users while this revision was the newest.
	Events []ledger.Event `json:"events,omitempty"`
}

// Summary describes what the revision changed.
func (e Entry) Summary() []string {
	var lines []string
	for _, c := range e.Changes {
		lines = append(lines, c.String())
	}
	switch {
	case lines != nil:
		return lines
	case e.Spec.Revision == 1:
		return []string{"deploy"}
	}
	return []string{"the same as before, or the oldest that is kept"}
}

// History is the revisions that are kept, oldest first.
type History []Entry

// Revisions returns the revisions without their changes.
func (h History) Revisions() (revisions []ledger.Revision) {
	for _, e := range h {
		revisions = append(revisions, e.Revision)
	}
	return revisions
}

// Plan asks a master what a proposal would do.
func (c *Client) Plan(ctx context.Context, master Peer, p ledger.Proposal) (Plan, error) {
	return callWithin[Plan](ctx, PlanTimeout+callTimeout+timeFor(p), c, master, http.MethodPost, PlanPath, p)
}

// History asks a master for the revisions that are kept.
func (c *Client) History(ctx context.Context, master Peer) (History, error) {
	return call[History](ctx, c, master, http.MethodGet, HistoryPath, nil)
}

// Rehearse asks a node what a spec would do to it.
func (c *Client) Rehearse(ctx context.Context, node Peer, r Rehearsal) (phase.Effects, error) {
	return call[phase.Effects](ctx, c, node, http.MethodPost, RehearsalPath, r)
}

// LossesPath is where a master tells what a proposal would delete or switch off.
const LossesPath = "/v1/losses"

// LossQuery is a change that an operator is about to make.
type LossQuery struct {
	ledger.Proposal
	// Kubernetes is the version to upgrade to, if any. The masters do not have its payload yet.
	Kubernetes string `json:"kubernetes,omitempty"`
}

// Losses asks a master what a change would delete or switch off. Each loss is a
// phrase that starts with a verb.
func (c *Client) Losses(ctx context.Context, master Peer, q LossQuery) ([]string, error) {
	return callWithin[[]string](ctx, PlanTimeout+callTimeout+timeFor(q.Proposal), c, master, http.MethodPost, LossesPath, q)
}
