package api

import (
	"context"
	"net/http"
)

// HearingPath is where a master tells another how many units its gossip reaches.
const HearingPath = "/v1/hearing"

// Hearing shows how well a master is connected, so that a better connected one can lead.
type Hearing struct {
	// Units counts the units that answer its gossip, itself included.
	Units int `json:"units"`
	// Fit is set if it is healthy enough to lead.
	Fit bool `json:"fit"`
}

// Hearing asks a master directly, so it works even while no gossip gets through.
func (c *Client) Hearing(ctx context.Context, master Peer) (Hearing, error) {
	return call[Hearing](ctx, c, master, http.MethodGet, HearingPath, nil)
}
