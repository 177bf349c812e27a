package api

import (
	"context"
	"net/http"
	"time"

	"coven/shared/relation"
)

// StatusLogPath is where a unit serves its past statuses, oldest first.
const StatusLogPath = "/v1/status-log"

// PastStatus is a status that a unit published, and when.
type PastStatus struct {
	Time    time.Time      `json:"time"`
	State   relation.State `json:"state"`
	Phase   string         `json:"phase,omitempty"`
	Message string         `json:"message,omitempty"`
}

// StatusLog asks a unit for its past statuses.
func (c *Client) StatusLog(ctx context.Context, peer Peer) ([]PastStatus, error) {
	return call[[]PastStatus](ctx, c, peer, http.MethodGet, StatusLogPath, nil)
}
