package ssh

import (
	"context"
	"os"
	"slices"
	"syscall"
)

// Attach runs a command as root, on a terminal that is joined to the operator's.
func (c *Client) Attach(ctx context.Context, args []string, in, out *os.File) error {
	if err := c.Connect(ctx); err != nil {
		return err
	}
	cmd, err := c.command(ctx, append(slices.Clone(shared), "-tt"), line(append([]string{"sh", "-c", asRoot, "sh"}, args...)...))
	if err != nil {
		return err
	}
	// ssh stays in the terminal's foreground, where it hears of a change of size.
	// It puts the terminal's modes back on SIGTERM.
	cmd.SysProcAttr = nil
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, out
	return c.outcome(ctx, cmd.Run())
}
