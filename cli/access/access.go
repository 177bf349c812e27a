// Package access works inside a model's machines for the operator: it runs a
// command on many of them, and copies files to and from them.
package access

import (
	"context"

	"coven/cli/provider"
)

// Machines runs programs as root on a model's machines.
type Machines interface {
	Exec(ctx context.Context, id string, cmd provider.Command) error
}
