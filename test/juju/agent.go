package juju

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"coven/cli/provider"
	"coven/test/juju/model"
	"coven/test/juju/wire"
)

// statusInterval is how long a unit rests before update-status, when hooks are shuffled.
const statusInterval = 30 * time.Second

// agent runs one unit's hooks on its machine.
type agent struct {
	model         *Model
	unit, machine string
	// unpacked is the charm in the unit's folder.
	unpacked *model.Charm
}

func (a *agent) run() {
	for c := a.next(); c != nil; c = a.next() {
		if err := a.perform(c); err != nil {
			a.model.fail(fmt.Errorf("%s: %w", c, err))
			return
		}
	}
	a.recall()
}

// next waits for something to run. It returns nil when the unit or the test is over.
func (a *agent) next() (c *model.Context) {
	for a.model.ctx.Err() == nil {
		var lag time.Duration
		a.model.read(func() { lag = a.model.state.Lag() })
		select {
		case <-time.After(lag):
		case <-a.model.ctx.Done():
		}
		ctx, cancel := context.WithTimeout(a.model.ctx, statusInterval)
		found := a.model.await(ctx, func() bool {
			c = a.model.state.Next(a.unit)
			return c != nil || a.model.state.Placement()[a.unit] == ""
		})
		cancel()
		if found {
			return c
		}
		if a.model.cfg.Seed != 0 {
			a.model.change(func() { _ = a.model.state.UpdateStatus(a.unit) }) // A unit that is gone needs none.
		}
	}
	return nil
}

// perform runs c to its end. An error is the harness's, not the charm's.
func (a *agent) perform(c *model.Context) error {
	timeout := a.model.cfg.HookTimeout
	if c.IsAction() {
		timeout = a.model.cfg.ActionTimeout
	}
	ctx, cancel := context.WithTimeout(a.model.ctx, timeout)
	defer cancel()
	a.model.workers.Go(func() {
		a.model.await(ctx, c.Interrupted)
		cancel()
	})
	out := &output{}
	a.model.change(func() { a.model.running[c] = out })
	code, err := a.execute(ctx, c, out)

	var interrupted bool
	var observers []func(Hook)
	h := Hook{Unit: c.Unit, Name: c.Name, ExitCode: code}
	a.model.read(func() {
		c.Exited()
		interrupted, observers, h.AppWrites = c.Interrupted(), a.model.observers, c.AppWrites()
	})
	if !interrupted {
		if err != nil {
			return err
		}
		for _, observe := range observers {
			observe(h)
		}
	}
	a.model.change(func() {
		delete(a.model.running, c)
		a.model.state.Finish(c, model.Exit{Code: code, Stdout: out.stdout.String(), Stderr: out.stderr.String()})
	})
	return nil
}

func (a *agent) execute(ctx context.Context, c *model.Context, out *output) (code int, err error) {
	if err := a.unpack(ctx, c.Charm); err != nil {
		return 0, err
	}
	dir := model.CharmDir(a.unit)
	cmd := provider.Command{Args: []string{wire.ToolPath, "env", "--ignore-environment", "--chdir", dir}, Stdout: &out.stdout, Stderr: &out.stderr}
	a.model.read(func() { cmd.Args = append(cmd.Args, c.Env(a.model.machines.server)...) })
	if c.Script == "" {
		cmd.Args = append(cmd.Args, path.Join(dir, "dispatch"))
	} else {
		cmd.Args, cmd.Stdin = append(cmd.Args, "/bin/bash", "-s"), strings.NewReader(c.Script)
	}
	err = a.model.machines.local.Exec(ctx, a.machine, cmd)
	if exit, ok := errors.AsType[*provider.ExitError](err); ok {
		return exit.Code, nil
	}
	return 0, err
}

// unpack puts a charm in the unit's folder. As in Juju, the files of the old
// charm go, and those that hooks have made stay.
func (a *agent) unpack(ctx context.Context, c *model.Charm) error {
	if c == a.unpacked {
		return nil
	}
	dir := model.CharmDir(a.unit)
	if err := a.clear(ctx, dir); err != nil {
		return err
	}
	r, w := io.Pipe()
	defer r.Close()
	a.model.workers.Go(func() {
		archive := tar.NewWriter(w)
		w.CloseWithError(errors.Join(archive.AddFS(os.DirFS(c.Dir)), archive.Close()))
	})
	if err := a.model.machines.command(ctx, a.machine, r, nil, "tar", "--extract", "--no-same-owner", "--file=-", "--directory", dir); err != nil {
		return err
	}
	a.unpacked = c
	return nil
}

// clear makes way for a charm: the first gets a folder and tools.
func (a *agent) clear(ctx context.Context, dir string) error {
	if a.unpacked == nil {
		const script = `mkdir -p "$1" "$2"; cd "$2"; tool=$3; shift 3; for name; do ln -sf "$tool" "$name"; done`
		args := []string{"sh", "-ec", script, "sh", dir, model.ToolsDir(a.unit), wire.ToolPath}
		return a.model.machines.command(ctx, a.machine, nil, nil, slices.Concat(args, model.ToolNames())...)
	}
	args := []string{"rm", "-f"}
	if err := fs.WalkDir(os.DirFS(a.unpacked.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			args = append(args, path.Join(dir, name))
		}
		return err
	}); err != nil {
		return err
	}
	return a.model.machines.command(ctx, a.machine, nil, nil, args...)
}

// recall takes a removed unit's files off a machine that stays.
func (a *agent) recall() {
	stays := func() (on bool) {
		a.model.read(func() { on = a.model.state.MachineOn(a.machine) })
		return on && a.model.ctx.Err() == nil
	}
	if !stays() {
		return
	}
	if err := a.model.machines.command(a.model.ctx, a.machine, nil, nil, "rm", "-rf", model.AgentDir(a.unit), model.ToolsDir(a.unit)); err != nil && stays() {
		a.model.fail(err)
	}
}

// output is what a run has printed so far.
type output struct{ stdout, stderr stream }

type stream struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *stream) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
