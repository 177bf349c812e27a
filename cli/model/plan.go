package model

import (
	"context"
	"fmt"

	"coven/shared/agent/api"
	"coven/shared/relation"
)

// Preview is what a command would do to a model that exists.
type Preview struct {
	// Steps word the changes to the spec, and the units to add.
	Steps []string `json:"steps"`
	// Kept words what the model has and a bundle lacks. Deploying removes nothing.
	Kept []string `json:"kept,omitempty"`
	// Plan is the agents' word; nil if no master gave one.
	Plan *api.Plan `json:"plan,omitempty"`
}

// Preview has the agents rehearse a proposal.
func (m *Model) Preview(ctx context.Context, p relation.Proposal) (Preview, error) {
	plan, err := api.AskMasters(m.store.View(), func(master api.Peer) (api.Plan, error) { return m.client.Plan(ctx, master, p) })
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

// History lists the revisions that the masters keep.
func (m *Model) History(ctx context.Context) (api.History, error) {
	return api.AskMasters(m.store.View(), func(master api.Peer) (api.History, error) { return m.client.History(ctx, master) })
}
