package logs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"coven/cli/model"
	"coven/cli/provider"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/dump"
	"coven/shared/host"
	"coven/shared/ledger"
)

const (
	dumpsAtOnce = 16
	// dumpTimeout gives a unit that used all its time to collect some more time to send the result.
	dumpTimeout = dump.Timeout + 30*time.Second
)

// Dump collects from every unit in reach into dir, and returns the summary.
func Dump(ctx context.Context, m *model.Model, o model.Observation, dir string, options dump.Options) (string, error) {
	folder, err := dump.Create(dir)
	if err != nil {
		return "", err
	}
	defer folder.Close()
	// each returns the errors in the order of the grants.
	each := func(collect func(ctx context.Context, i int, g ledger.Grant) error) []error {
		return provider.Each(dumpsAtOnce, o.View.Grants, func(i int, g ledger.Grant) error {
			ctx, cancel := context.WithTimeout(ctx, dumpTimeout)
			defer cancel()
			return collect(ctx, i, g)
		})
	}
	called := each(func(ctx context.Context, _ int, g ledger.Grant) error {
		part, err := m.Client.Dump(ctx, api.PeerOf(g), options)
		if err != nil {
			return err
		}
		defer part.Close()
		return folder.Add(g.Unit, part)
	})
	entered, barred := make([]error, len(called)), m.Machines.Check()
	if barred == nil && cmp.Or(called...) != nil {
		barred = m.Machines.Enter(ctx, func() error {
			entered = each(func(ctx context.Context, i int, g ledger.Grant) error {
				if called[i] == nil {
					return nil
				}
				return dumpInside(ctx, m, g, options, folder)
			})
			return nil
		})
	}
	if err := ctx.Err(); err != nil {
		return "", fmt.Errorf("cannot finish the dump in %s: %w", dir, err)
	}
	var silent []ledger.Unit
	for i, g := range o.View.Grants {
		if called[i] == nil {
			continue
		}
		if _, refused := errors.AsType[*api.Error](called[i]); !refused {
			silent = append(silent, g.Unit)
		}
		if err := cmp.Or(barred, entered[i]); err != nil {
			folder.Gap(g.Unit, fmt.Sprintf("out of reach: %v; and on its machine: %v", called[i], err))
		}
	}
	// Gossip takes some seconds to miss a unit.
	lost := func(unit ledger.Unit) bool { return o.Lost(unit) || slices.Contains(silent, unit) }
	return folder.Finish(dump.Model{View: o.View, Lost: lost}, new(dump.Redactor), time.Now())
}

// dumpInside runs the agent's program on the unit's machine.
func dumpInside(ctx context.Context, m *model.Model, g ledger.Grant, options dump.Options, folder *dump.Folder) error {
	args := []string{host.Bin(g.Role.Agent()), api.DumpCommand, fmt.Sprintf("--%s=%t", catalog.ParamWorkloadLogs, options.Workloads)}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r, w := io.Pipe()
	var program sync.WaitGroup
	program.Go(func() {
		var stderr strings.Builder
		err := m.Machines.Exec(ctx, g.Machine, provider.Command{Args: args, Stdout: w, Stderr: &stderr})
		if err != nil {
			err = fmt.Errorf("%w %s", err, host.LastLines(stderr.String(), 2))
		}
		w.CloseWithError(err)
	})
	defer program.Wait()
	defer r.Close()
	if err := folder.Add(g.Unit, r); err != nil {
		cancel()
		return err
	}
	// The archive is complete. Reading its padding lets the program exit by itself.
	_, _ = io.CopyN(io.Discard, r, api.MaxRequestBytes)
	return nil
}
