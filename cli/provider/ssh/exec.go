package ssh

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"coven/cli/provider"
)

// sshFailed is the status with which ssh reports a failure of its own.
const sshFailed = 255

//go:embed as-root.sh
var asRoot string

var shared = []string{"-o", "ControlMaster=no"}

// line is for the user's login shell, through which sshd passes every command.
// Only outside quotes does a backslash mean the same to sh and to fish.
func line(args ...string) string {
	escape := strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`)
	quoted := make([]string, len(args))
	for i, arg := range args {
		quoted[i] = "'" + escape.Replace(arg) + "'"
	}
	return strings.Join(quoted, " ")
}

// Exec runs a command as root. When ctx ends the command loses its input and
// output, as with any ssh; it is not signalled. A Read of Stdin that blocks may
// outlast the call.
func (c *Client) Exec(ctx context.Context, command provider.Command) error {
	if err := c.Connect(ctx); err != nil {
		return err
	}
	cmd, err := c.command(ctx, shared, line(append([]string{"sh", "-c", asRoot, "sh"}, command.Args...)...))
	if err != nil {
		return err
	}
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	// The connection's process has copies of the pipes, which it keeps until the
	// command ends. A slow reader is no reason to stop, so only ctx cuts them.
	outputs := &outputs{}
	if cmd.Stdout, cmd.Stderr, err = outputs.open(command.Stdout, command.Stderr); err == nil {
		err = cmd.Start()
	}
	defer outputs.finish(ctx)
	if err != nil {
		return err
	}
	unread := make(chan error, 1)
	go func() {
		if command.Stdin != nil {
			source := &watched{Reader: command.Stdin}
			// A command need not read all its input.
			_, _ = io.Copy(input, source)
			unread <- source.err
		}
		_ = input.Close() // Wait may have closed it.
	}()
	err = cmd.Wait()
	select {
	case failure := <-unread:
		if failure != nil {
			return failure
		}
	default:
	}
	return c.outcome(ctx, err)
}

func (c *Client) outcome(ctx context.Context, err error) error {
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case !exited:
		return err
	case exit.ExitCode() == sshFailed:
		// A connection that broke takes a moment to give up its socket.
		if time.Sleep(100 * time.Millisecond); !c.connected() {
			return fmt.Errorf("%s is %w: the connection broke", c.Target, provider.ErrUnreachable)
		}
	}
	return &provider.ExitError{Code: exit.ExitCode()}
}

// watched keeps a reader's failure apart from that of the writer it is copied to.
type watched struct {
	io.Reader
	err error
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}
