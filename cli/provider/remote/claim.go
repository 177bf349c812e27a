package remote

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/host"
)

const (
	claimFile = host.StateRoot + "/machine"
	// atOnce bounds the machines that are worked on together.
	atOnce = 32
	byHand = "clean it: as root, run each agent in " + host.BinDir + " with \"uninstall --force\", and delete " + host.Root + " and " + host.StateRoot
)

// claim is the line in claimFile.
type claim struct {
	tag, id string
	address netip.Addr
}

// claim makes a candidate one of the model's machines.
func (p *Provider) claim(ctx context.Context, c *Candidate) error {
	if err := p.Store.save(c.record); err != nil {
		return err
	}
	_, err := run(ctx, c.client, sh(claimScript, claimFile, c.tag+" "+c.record.ID, c.record.Address.String())...)
	return err
}

// ifClaimed runs a script on a machine, unless it is no longer the model's.
func (p *Provider) ifClaimed(ctx context.Context, r record, script string, args ...string) error {
	s, err := p.Store.Settings()
	if err != nil {
		return err
	}
	c, err := p.client(r, false)
	if err != nil {
		return err
	}
	_, err = run(ctx, c, append(sh(ifClaimedScript+script, claimFile, s.Tag+" "+r.ID), args...)...)
	return err
}

func (p *Provider) uninstall(ctx context.Context, r record, roles ...catalog.Role) error {
	var agents []string
	for _, role := range roles {
		agents = append(agents, host.Bin(role.Agent()))
	}
	return p.ifClaimed(ctx, r, uninstallScript, agents...)
}

// clients are the roles that may have Ceph's volumes mounted, or use those that do.
var clients = []catalog.Role{catalog.E2E, catalog.Worker, catalog.Master}

// Remove deletes a machine that a program made, and cleans a host. If it fails,
// the machine stays the model's.
func (p *Provider) Remove(ctx context.Context, id string) error {
	if !p.Store.Has(id) {
		return nil
	}
	r, err := p.Store.record(id)
	switch {
	case err != nil || r.Guest:
	case r.Cloud != "":
		err = p.plugins.delete(ctx, r)
	default:
		if err = p.uninstall(ctx, r, append(slices.Clone(clients), catalog.Ceph)...); err == nil {
			// The claim goes last.
			err = p.ifClaimed(ctx, r, eraseScript, host.Root, host.RunDir, host.StateRoot)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot remove machine %s: %w", id, err)
	}
	return p.Forget(ctx, id)
}

// Keep removes every machine but those that the orders of their numbers ask for.
// It gives up on one that is out of reach, and says so to note.
func (p *Provider) Keep(ctx context.Context, orders []provider.Order, note func(string)) error {
	records, err := p.Store.records()
	if err != nil {
		return err
	}
	err = errors.Join(provider.Each(atOnce, records, func(_ int, r record) error {
		wanted := slices.ContainsFunc(orders, func(o provider.Order) bool {
			same := r.Cloud == "" && r.Target.SameHost(o.Target) || r.Cloud != "" && strings.HasPrefix(r.Hostname, o.Hostname)
			return o.ID == r.ID && o.Cloud == r.Cloud && same
		})
		if wanted && !r.Guest {
			return nil
		}
		return p.Abandon(ctx, r.ID, note)
	})...)
	// The tag may be that of the model which the guests belong to.
	if records, _ = p.Store.records(); err == nil && len(records) == 0 {
		return p.Destroy(ctx)
	}
	return err
}

// Abandon is Remove for a machine that never got a unit, and so may be left behind.
func (p *Provider) Abandon(ctx context.Context, id string, note func(string)) error {
	err := p.Remove(ctx, id)
	if !errors.Is(err, provider.ErrUnreachable) {
		return err
	}
	note(fmt.Sprintf("WARNING %v; before it is used again, %s", err, byHand))
	return p.Forget(ctx, id)
}

// Forget drops a machine from the model, and leaves it as it is.
func (p *Provider) Forget(ctx context.Context, id string) error {
	if r, err := p.Store.record(id); err == nil && r.Target != (provider.Target{}) {
		if c, err := p.client(r, false); err == nil {
			c.Close(ctx)
		}
	}
	return errors.Join(os.RemoveAll(p.Store.path(knownHostsFile(id))), os.RemoveAll(p.Store.recordPath(id)))
}

// Destroy removes every machine that is in reach, and then the provider's folder
// if none is left.
func (p *Provider) Destroy(ctx context.Context) error {
	records, err := p.Store.records()
	if err != nil {
		return err
	}
	// Unmounting a volume needs Ceph's servers.
	errs := provider.Each(atOnce, records, func(_ int, r record) error {
		if r.Cloud != "" || r.Guest {
			return nil
		}
		return p.uninstall(ctx, r, clients...)
	})
	var rest []record
	for i, r := range records {
		if errs[i] == nil {
			rest = append(rest, r)
		} else {
			errs[i] = fmt.Errorf("cannot remove machine %s: %w", r.ID, errs[i])
		}
	}
	errs = append(errs, provider.Each(atOnce, rest, func(_ int, r record) error { return p.Remove(ctx, r.ID) })...)
	if err := errors.Join(append(errs, p.plugins.deleteAll(ctx))...); err != nil {
		return err
	}
	return os.RemoveAll(p.cfg.Dir)
}
