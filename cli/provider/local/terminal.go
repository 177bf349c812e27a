package local

import (
	"context"
	"crypto/rand"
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

// Attach runs a program on a terminal that is joined to the operator's. Only plain
// streams pass through sudo, so the machine's script(1) makes that terminal.
func (p *Provider) Attach(ctx context.Context, id string, args []string, in, out *os.File) (err error) {
	// The link lets a later command find the terminal, to resize it.
	link := "/run/coven-terminal-" + rand.Text()
	resize := func() []string {
		// A size that cannot be read stays zero, for which programs assume one.
		columns, rows, _ := term.GetSize(int(out.Fd()))
		return []string{"stty", "--file", link, "rows", strconv.Itoa(rows), "cols", strconv.Itoa(columns)}
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for range resized {
			// At worst the terminal keeps its old size.
			_ = p.Exec(ctx, id, provider.Command{Args: resize()})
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
	start := `ln -s "$(tty)" ` + link + " && " + shellquote.Join(resize()...) + " && exec " + shellquote.Join(args...)
	return p.Exec(ctx, id, provider.Command{
		Args:  []string{"env", "SHELL=/bin/bash", "TERM=" + os.Getenv("TERM"), "script", "--quiet", "--return", "--command", start, os.DevNull},
		Stdin: in, Stdout: out, Stderr: out,
	})
}
