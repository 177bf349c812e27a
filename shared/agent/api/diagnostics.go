package api

import (
	"context"
	"io"
	"net/http"
	"time"

	"coven/shared/dump"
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

const (
	// DumpPath is where every unit sends its part of a dump.
	DumpPath = "/v1/dump"
	// DumpCommand is the subcommand of every agent that prints the same.
	DumpCommand = "dump"
)

// Dump has a unit send its part of a dump.
func (c *Client) Dump(ctx context.Context, peer Peer, o dump.Options) (io.ReadCloser, error) {
	return c.send(ctx, peer, http.MethodPost, DumpPath, o)
}
