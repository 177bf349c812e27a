package local

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"sync"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"coven/cli/provider"
)

//go:embed terminal.sh
var terminalScript string

// Attach runs a program on a terminal that is joined to the operator's. Only plain
// streams pass through sudo, so the machine's script(1) makes that terminal.
func (p *Provider) Attach(ctx context.Context, id string, args []string, in, out *os.File) (err error) {
	// The link lets a later command find the terminal, to resize it.
	link := "/run/coven-terminal-" + rand.Text()
	// A size that cannot be read stays zero, for which programs assume one.
	size := func() (rows, columns string) {
		width, height, _ := term.GetSize(int(out.Fd()))
		return strconv.Itoa(height), strconv.Itoa(width)
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for range resized {
			rows, columns := size()
			// At worst the terminal keeps its old size.
			_ = p.Exec(ctx, id, provider.Command{Args: []string{"stty", "--file", link, "rows", rows, "cols", columns}})
		}
	})
	defer func() {
		signal.Stop(resized)
		close(resized)
		watcher.Wait()
		// At the latest the link goes when the machine stops.
		_ = p.Exec(ctx, id, provider.Command{Args: []string{"rm", "-f", link}})
	}()

	modes, err := term.MakeRaw(int(in.Fd()))
	if err != nil {
		return fmt.Errorf("cannot set up the terminal: %w", err)
	}
	defer func() {
		// A bare exit status is what the caller passes on.
		if failure := term.Restore(int(in.Fd()), modes); failure != nil {
			err = errors.Join(err, failure)
		}
	}()
	rows, columns := size()
	start := shellquote.Join(append([]string{"exec", "sh", "-c", terminalScript, "sh", link, rows, columns}, args...)...)
	return p.Exec(ctx, id, provider.Command{
		Args:  []string{"env", "SHELL=/bin/bash", "TERM=" + os.Getenv("TERM"), "script", "--quiet", "--return", "--command", start, os.DevNull},
		Stdin: in, Stdout: out, Stderr: out,
	})
}
