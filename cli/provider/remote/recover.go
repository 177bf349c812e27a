package remote

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"coven/cli/provider/ssh"
	"coven/shared/catalog"
)

// Halt stops a master for good, with its pods, and keeps its disk.
func (p *Provider) Halt(ctx context.Context, id string) error {
	r, err := p.record(id)
	if err != nil {
		return err
	}
	err = p.ifClaimed(ctx, r, `for unit; do ! systemctl cat "$unit" >/dev/null 2>&1 || systemctl disable --now "$unit"; done
		systemctl kill --signal=KILL kubepods.slice || true
		! systemctl is-active --quiet kubepods.slice || systemctl stop kubepods.slice`, catalog.Master.Service(), "kubelet.service")
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.down[id] = true
	}
	return err
}

// Probe asks every machine, so that Machines can tell which are out of reach.
// It forgets one that has been reinstalled.
func (p *Provider) Probe(ctx context.Context) error {
	s, err := p.Settings()
	if err != nil {
		return err
	}
	records, err := p.records()
	if err != nil {
		return err
	}
	return errors.Join(each(records, func(r record) error {
		c, err := p.client(r, false)
		if err != nil {
			return err
		}
		f, err := gather(ctx, c)
		switch {
		case errors.Is(err, ssh.ErrUnreachable) || err != nil && r.Target == ssh.Target{}:
			p.mu.Lock()
			defer p.mu.Unlock()
			p.down[r.ID] = true
			return nil
		case err == nil && r.Cloud == "" && (f.claim.tag != s.Tag || f.claim.id != r.ID):
			return p.Forget(ctx, r.ID)
		}
		return err
	})...)
}

// Adopt records those of the hosts that are the model's machines already. A
// folder with no machine takes the model that they belong to. It returns the
// hosts that belong to none, and why others are out of reach.
func (p *Provider) Adopt(ctx context.Context, hosts []Host, acceptNew bool) (free []Host, silent []error, err error) {
	s, err := p.Settings()
	if err != nil {
		return nil, nil, err
	}
	known, err := p.records()
	if err != nil {
		return nil, nil, err
	}
	found := make([]facts, len(hosts))
	errs := each(hosts, func(h Host) error {
		c, err := p.client(record{Target: h.Target}, acceptNew)
		if err == nil {
			found[slices.Index(hosts, h)], err = gather(ctx, c)
		}
		return err
	})
	var adopted []record
	for i, h := range hosts {
		switch claim := found[i].claim; {
		case errors.Is(errs[i], ssh.ErrUnreachable):
			silent, errs[i] = append(silent, errs[i]), nil
		case errs[i] != nil:
		case claim.tag == "":
			free = append(free, h)
		case len(known)+len(adopted) > 0 && claim.tag != s.Tag || strings.Trim(claim.id, "0123456789") != "":
			errs[i] = fmt.Errorf("%s belongs to another model than the other machines; take it off the list", h.Target)
		case !p.Has(claim.id):
			s.Tag, adopted = claim.tag, append(adopted, record{ID: claim.id, Target: h.Target, Hostname: found[i].hostname, Address: claim.address})
		}
	}
	if err = errors.Join(errs...); err == nil {
		err = p.Configure(s)
	}
	for _, r := range adopted {
		if err == nil {
			err = p.save(r)
		}
	}
	return free, silent, err
}
