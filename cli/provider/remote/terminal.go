package remote

import (
	"context"
	"os"
)

// Attach runs a program on a terminal of a machine, as ssh.Client.Attach does.
func (p *Provider) Attach(ctx context.Context, id string, args []string, in, out *os.File) error {
	c, err := p.clientOf(id)
	if err != nil {
		return err
	}
	return c.Attach(ctx, args, in, out)
}
