package api

import (
	"context"
	"io"
	"net/http"

	"coven/shared/dump"
)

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
