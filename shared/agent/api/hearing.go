package api

import (
	"context"
	"net/http"
)

// HearingPath is where a master tells another how much of the model it hears.
const HearingPath = "/v1/hearing"

// Hearing is a master's standing as a candidate for the lead.
type Hearing struct {
	// Units counts the units that answer its gossip, itself included.
	Units int `json:"units"`
	// Fit is set if it is well enough to lead.
	Fit bool `json:"fit"`
}

// Hearing asks a master, which works even while no gossip gets through.
func (c *Client) Hearing(ctx context.Context, master Peer) (Hearing, error) {
	return call[Hearing](ctx, c, master, http.MethodGet, HearingPath, nil)
}
