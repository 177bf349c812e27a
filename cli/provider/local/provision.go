package local

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/transfer"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/shared/storage"
)

// Traits has timeouts that let status answer within two seconds, whoever is down.
func (*Provider) Traits() provider.Traits {
	return provider.Traits{MastersTimeout: 300 * time.Millisecond, CallTimeout: 1500 * time.Millisecond, CheapCopies: true}
}

// Elevate gets sudo ready.
func (*Provider) Elevate(ctx context.Context) (release func(), err error) { return Elevate(ctx) }

// Build gets the payload and the machine image side by side. It needs root, or Elevate.
func (p *Provider) Build(ctx context.Context, get provider.PayloadFunc, progress progress.Reporter) (base provider.Base, err error) {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		base.Image, err = BuildImage(ctx, p.cfg.Cache, func(line string) { progress.Set("machine image", line) })
		return err
	})
	g.Go(func() (err error) {
		if base.Payload, err = get(ctx); err == nil && base.Payload.Arch != runtime.GOARCH {
			err = fmt.Errorf("payload %s is for %s, and local machines are %s", base.Payload.Dir, base.Payload.Arch, runtime.GOARCH)
		}
		return err
	})
	err = g.Wait()
	return base, err
}

// SetUp is Prepare, with the payload's runc and subnets apart from the cluster's ranges.
func (p *Provider) SetUp(ctx context.Context, base provider.Base, c spec.Cluster) error {
	err := p.Prepare(ctx, Setup{Image: base.Image, Runc: base.Payload.Path("bin/runc"), Avoid: slices.Concat(c.PodRanges, c.ServiceRanges)})
	if err != nil || !c.DualStack() {
		return err
	}
	return p.SupplyIPv6(ctx, c)
}

// Configure does nothing: the machines need no login, and have no size to choose.
func (*Provider) Configure(provider.Source, map[string]provider.Constraints) error { return nil }

// Provision makes the new machines, each with the agent and the payload of its first unit in place.
func (p *Provider) Provision(ctx context.Context, b provider.Batch) (map[ledger.Unit]provider.Provisioned, error) {
	done := map[ledger.Unit]provider.Provisioned{}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(transfer.AtOnce)
	for _, o := range b.Orders {
		if !o.New {
			continue
		}
		first := o.Units[0]
		done[first.Name] = provider.Provisioned{HasAgent: true, HasPayload: true}
		g.Go(func() error {
			preload, err := NewPreload(p.cfg.Cache, b.Payload, first.Role, b.Agents[first.Role].Source)
			if err == nil {
				_, err = p.create(ctx, provider.Request{ID: o.ID, Hostname: o.Hostname}, preload, b.Spec.VirtualAddresses().All())
			}
			return wrap("prepare "+string(first.Name), err)
		})
	}
	return done, g.Wait()
}

// CephPackages returns the apt repository that machines install Ceph from, and
// fills it if need be. That needs root, or Elevate.
func CephPackages(ctx context.Context, cache string, progress progress.Reporter) (string, error) {
	names := slices.Concat(storage.ClientPackages(), storage.ServerPackages())
	return BuildPackages(ctx, cache, names, func(line string) { progress.Set("Ceph's packages", line) })
}

// SupplyCeph offers that repository to the machines.
func (p *Provider) SupplyCeph(ctx context.Context, progress progress.Reporter) error {
	dir, err := CephPackages(ctx, p.cfg.Cache, progress)
	if err != nil {
		return err
	}
	return p.OfferPackages(ctx, dir)
}

//go:embed check-host.sh
var checkScript string

// CheckHost checks that this host can run local machines. It writes every
// failure to out with its fix, and nothing when all is well.
func (p *Provider) CheckHost(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var report bytes.Buffer
	cmd := exec.CommandContext(ctx, "/bin/sh", "-s", "--", "--cache", p.cfg.Cache, "--home", p.cfg.Home)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(checkScript), &report, &report
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	if _, err := report.WriteTo(out); err != nil {
		return wrap("report on the host", err)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return errors.New("cannot run local machines on this host: apply the fixes above and try again")
	}
	return wrap("check the host", err)
}
