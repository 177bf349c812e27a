package proposal

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/ledger"
)

// Preview is what a command would do to a model that exists.
type Preview struct {
	// Steps describe the changes to the spec, and the units to add.
	Steps []string `json:"steps"`
	// Kept describes what the model has and a bundle lacks. Deploying removes nothing.
	Kept []string `json:"kept,omitempty"`
	// Plan is what the agents would do. It is nil if no master answered.
	Plan *api.Plan `json:"plan,omitempty"`
}

// Rehearse asks the agents what a proposal would change, and commits nothing.
func Rehearse(ctx context.Context, m *model.Model, p ledger.Proposal) (Preview, error) {
	plan, err := api.AskMasters(m.Store.View(), func(master api.Peer) (api.Plan, error) { return m.Client.Plan(ctx, master, p) })
	if api.IsFinal(err) {
		return Preview{}, err
	} else if err != nil {
		return Preview{}, fmt.Errorf("cannot get the agents' plan: %w", err)
	}
	preview := Preview{Steps: []string{}, Plan: &plan}
	for _, c := range plan.Changes {
		preview.Steps = append(preview.Steps, c.String())
	}
	return preview, nil
}

// unansweredError means that no master told what a change would lose. None has refused the change.
type unansweredError struct{ error }

// IsUnanswered reports whether an error of Losses leaves the change itself possible.
func IsUnanswered(err error) bool {
	_, unanswered := errors.AsType[unansweredError](err)
	return unanswered
}

// Losses asks the masters what a change would delete or switch off.
func Losses(ctx context.Context, m *model.Model, q api.LossQuery) ([]string, error) {
	losses, err := model.AskWithRetry(ctx, m, func(master api.Peer) ([]string, error) { return m.Client.Losses(ctx, master, q) })
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusNotFound {
		return nil, unansweredError{fmt.Errorf("the masters' agents are too old to tell what this would delete; first run: %s", m.Command("refresh"))}
	}
	switch {
	case err == nil || api.IsFinal(err):
		return losses, err
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, unansweredError{fmt.Errorf("cannot learn what this would delete: %w; a change needs a majority of the masters up and in touch", err)}
}

// History lists the revisions that the masters keep.
func History(ctx context.Context, m *model.Model) (api.History, error) {
	return api.AskMasters(m.Store.View(), func(master api.Peer) (api.History, error) { return m.Client.History(ctx, master) })
}
