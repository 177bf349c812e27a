package ssh

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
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

// outputs carries what a command prints to the caller's writers.
type outputs struct {
	readers, writers []*os.File
	copies           sync.WaitGroup
}

func (o *outputs) open(stdout, stderr io.Writer) (out, errs io.Writer, err error) {
	if out, err = o.pipe(stdout); err != nil || stderr == stdout {
		return out, out, err
	}
	errs, err = o.pipe(stderr)
	return out, errs, err
}

func (o *outputs) pipe(to io.Writer) (io.Writer, error) {
	if to == nil {
		return nil, nil
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o.readers, o.writers = append(o.readers, r), append(o.writers, w)
	o.copies.Go(func() {
		defer r.Close()
		// A writer that fails closes the pipe, which the command then sees.
		_, _ = io.Copy(to, r)
	})
	return w, nil
}

// finish waits for all that was printed, or until ctx ends.
func (o *outputs) finish(ctx context.Context) {
	closeAll(o.writers)
	defer context.AfterFunc(ctx, func() { closeAll(o.readers) })()
	o.copies.Wait()
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close() // Closing a pipe loses nothing.
	}
}
