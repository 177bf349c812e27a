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

// retire stops a master for good, with its pods, and keeps its disk.
func (p *Provider) retire(ctx context.Context, id string) error {
	r, err := p.Store.record(id)
	if err != nil {
		return err
	}
	err = p.ifClaimed(ctx, r, haltScript, catalog.Master.Service(), "kubelet.service")
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.down[id] = true
	}
	return err
}

// Probe asks every machine, so that Machines can tell which are out of reach, and
// Dial can go round them. It forgets one that has been reinstalled or deleted.
// With force, one that refuses the login counts as out of reach.
func (p *Provider) Probe(ctx context.Context, acceptNew, force bool) error {
	s, err := p.Store.Settings()
	if err == nil {
		err = p.forgetDeleted(ctx)
	}
	if err != nil {
		return err
	}
	records, err := p.Store.records()
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.probed = true
	p.mu.Unlock()
	return errors.Join(provider.Each(atOnce, records, func(_ int, r record) error {
		c, err := p.client(r, acceptNew)
		if err != nil {
			return err
		}
		f, err := gather(ctx, c)
		switch {
		case errors.Is(err, provider.ErrUnreachable) || err != nil && force:
			p.mu.Lock()
			defer p.mu.Unlock()
			p.down[r.ID] = true
			return ctx.Err()
		case err == nil && r.Cloud == "" && (f.claim.tag != s.Tag || f.claim.id != r.ID):
			return p.Forget(ctx, r.ID)
		}
		return err
	})...)
}

// Adopt records those of the hosts that are the model's machines already. A
// folder with no machine takes the model that they belong to. It returns the
// hosts that belong to none, and why others are out of reach.
func (p *Provider) Adopt(ctx context.Context, hosts []provider.Host, acceptNew bool) (free []provider.Host, silent []error, err error) {
	s, err := p.Store.Settings()
	if err != nil {
		return nil, nil, err
	}
	known, err := p.Store.records()
	if err != nil {
		return nil, nil, err
	}
	found := make([]facts, len(hosts))
	errs := provider.Each(atOnce, hosts, func(i int, h provider.Host) error {
		c, err := p.client(record{Target: h.Target}, acceptNew)
		if err == nil {
			found[i], err = gather(ctx, c)
		}
		return err
	})
	var adopted []record
	for i, h := range hosts {
		switch claim := found[i].claim; {
		case errors.Is(errs[i], provider.ErrUnreachable):
			silent, errs[i] = append(silent, errs[i]), nil
		case errs[i] != nil:
		case claim.tag == "":
			free = append(free, h)
		case len(known)+len(adopted) > 0 && claim.tag != s.Tag || strings.Trim(claim.id, "0123456789") != "":
			errs[i] = fmt.Errorf("%s belongs to another model than the other machines; take it off the list", h.Target)
		case !p.Store.Has(claim.id):
			s.Tag, adopted = claim.tag, append(adopted, record{ID: claim.id, Target: h.Target, Hostname: found[i].hostname, Address: claim.address, Guest: true})
		}
	}
	if err = errors.Join(errs...); err == nil {
		err = p.Store.Configure(s)
	}
	for _, r := range adopted {
		if err == nil {
			err = p.Store.save(r)
		}
	}
	return free, silent, err
}

// Confirm makes the adopted machines the folder's own.
func (p *Provider) Confirm() error {
	records, err := p.Store.records()
	for _, r := range records {
		if r.Guest && err == nil {
			r.Guest = false
			err = p.Store.save(r)
		}
	}
	return err
}
