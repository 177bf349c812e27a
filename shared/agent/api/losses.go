package api

import (
	"context"
	"net/http"

	"coven/shared/ledger"
)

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
	return callWithin[[]string](ctx, PlanTimeout+callTimeout, c, master, http.MethodPost, LossesPath, q)
}
