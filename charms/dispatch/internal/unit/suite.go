package unit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"syscall"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
)

// unpackSuite fetches an e2e unit's resource, which only upstream's tests need.
func (a actions) unpackSuite(ctx context.Context) error {
	a.juju.Progress(ctx, "fetching the payload with upstream's tests")
	_, err := readResource(ctx, a.juju, func(archive *payload.Archive) error {
		switch {
		case archive.Arch != runtime.GOARCH:
			return fmt.Errorf("it is for %s, and this machine is %s", archive.Arch, runtime.GOARCH)
		case !archive.HasSuite():
			return errors.New("it lacks upstream's tests")
		}
		return archive.Unpack(api.SuiteDir, catalog.E2E)
	})
	if err != nil {
		return fmt.Errorf("cannot use the payload resource: %w; pack one that was built with --with %s, and run: %s", err, payload.Suite, attachCommand(a.juju.Unit.App()))
	}
	return nil
}

// testAlone tests the cluster of a kubeconfig from a unit that is in none, and so has no agent running.
func (a actions) testAlone(ctx context.Context, args catalog.Args) (outcome api.Outcome, err error) {
	words := []string{catalog.ActTest, "--json", "--output", filepath.Join("/var/log", a.charm.Name)}
	for key, value := range args {
		words = append(words, key+"="+value)
	}
	cmd := host.Command(ctx, host.Bin(catalog.E2E.Agent()), words...)
	// Juju cancels an action by killing it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 0
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	stream, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return outcome, err
	}
	outcome, err = api.Follow(json.NewDecoder(stream), func(e api.Event) { a.juju.Progress(ctx, e.Log) })
	// The exit code matters only if no outcome came, since an outcome carries its own failure.
	if exit := cmd.Wait(); err != nil {
		return outcome, fmt.Errorf("the run was cut short: %w", errors.Join(exit, err))
	}
	return outcome, nil
}
