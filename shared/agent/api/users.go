package api

import (
	"context"
	"errors"
	"net/http"
	"time"

	"coven/shared/ledger"
)

// UsersPath is where a master adds and removes users.
const UsersPath = "/v1/users"

// EffectTimeout is how long a master waits for its API server to follow a change of access.
const EffectTimeout = 20 * time.Second

// UserChange adds a user, or with no rights removes one.
type UserChange struct {
	Name   string         `json:"name"`
	Rights *ledger.Rights `json:"rights,omitempty"`
}

// ChangeUser has a master commit the change. It returns the ledger once the change is in force.
func (c *Client) ChangeUser(ctx context.Context, master Peer, change UserChange) (ledger.Signed, error) {
	return callWithin[ledger.Signed](ctx, callTimeout+EffectTimeout, c, master, http.MethodPost, UsersPath, change)
}

// IsRemoved reports whether an agent refused a call because the operator was removed.
func IsRemoved(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Status == http.StatusGone
}
