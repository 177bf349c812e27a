package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"coven/cli/provider"
	"coven/shared/catalog"
)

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
