package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/test/sandbox"
)

const (
	// patience bounds one run.
	patience  = 10 * time.Minute
	pollEvery = 100 * time.Millisecond
)

// bench is what all runs share.
type bench struct {
	runs      int
	covenOnly bool
	logs      string

	coven, cache, image string
	payload             *payload.Payload
	// dir is scratch space.
	dir string
}

func newBench(runs int) (b *bench, err error) {
	b = &bench{runs: runs}
	if b.coven, err = filepath.Abs("bin/coven"); err != nil {
		return nil, err
	}
	if b.cache, err = build.DefaultCache(); err != nil {
		return nil, err
	}
	var built bool
	if b.payload, built = (build.Variant{}).Cached(b.cache); !built || !host.Exists(b.coven) {
		return nil, errors.New(`the payload or bin/coven is missing; run "make bench"`)
	}
	if b.image, err = sandbox.MachineImage(b.cache); err != nil {
		return nil, err
	}
	b.dir, err = os.MkdirTemp("", "coven-bench-")
	return b, err
}

// machines are those of one run, whichever side makes them.
type machines struct{ *local.Provider }

func openMachines(dir string) machines {
	return machines{local.Open(local.Config{Model: "default", Dir: dir, Offline: true})}
}

func (m machines) run(ctx context.Context, id string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	if err := m.Exec(ctx, id, provider.Command{Args: args, Stdout: &stdout, Stderr: &stderr}); err != nil {
		return "", fmt.Errorf("machine %s: %w: %s", id, err, host.LastLines(stderr.String(), 8))
	}
	return stdout.String(), nil
}

// named lists the machines of an application, in order.
func (m machines) named(ctx context.Context, app string) (found []provider.Machine) {
	// Before a model is there it has no machines, and the callers ask again.
	all, _ := m.Machines(ctx)
	for _, mc := range all {
		if strings.HasPrefix(mc.Hostname, app+"-") {
			found = append(found, mc)
		}
	}
	return found
}

// end destroys a run's machines, also after an interrupt, and first keeps their journals if asked to.
func (b *bench) end(ctx context.Context, m machines, name string) error {
	ctx = context.WithoutCancel(ctx)
	all, err := m.Machines(ctx)
	for _, mc := range all {
		if b.logs == "" || !mc.Running {
			continue
		}
		text, readErr := m.run(ctx, mc.ID, "sh", "-c", "journalctl --output=short-precise; tail -n +1 /var/log/pods/*/*/*.log; true")
		err = errors.Join(err, readErr, host.Secret(filepath.Join(b.logs, name+"-"+mc.Hostname+".log"), []byte(text)).Write())
	}
	return errors.Join(err, m.Destroy(ctx))
}

// until polls try, and returns its last error if ctx ends first.
func until(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		case <-time.After(pollEvery):
		}
	}
}
