package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"coven/cli/provider"
	"coven/cli/provider/plugin"
	"coven/cli/provider/ssh"
	"coven/shared/waiting"
)

const (
	// cloudsDir has a folder for each program that was ever called.
	cloudsDir   = "providers"
	bootTimeout = 10 * time.Minute
)

// errNotMade marks a machine that its provider failed to make.
var errNotMade = errors.New("was not made")

func (p *Provider) create(ctx context.Context, o provider.Order, progress func(string)) (record, error) {
	r := record{ID: o.ID, Cloud: o.Cloud, Hostname: o.Hostname}
	program, model, err := p.plugins.find(o.Cloud)
	if err != nil {
		return r, err
	}
	key, err := p.Store.authorizedKey()
	if err == nil && !p.Store.Has(o.ID) {
		err = p.Store.save(r)
	}
	if err != nil {
		return r, err
	}
	program.Progress = progress
	made, err := program.Create(ctx, model, plugin.Order{ID: o.ID, Hostname: o.Hostname, Constraints: o.Constraints, AuthorizedKey: key})
	if err != nil {
		return r, fmt.Errorf("machine %s %w: %w", o.ID, errNotMade, err)
	}
	r.Address, r.Target = made.Address, provider.Target{User: made.SSH.User, Host: made.SSH.Host, Port: made.SSH.Port}
	if err := errors.Join(r.Target.Check(), p.Store.pinHostKeys(o.ID, made.SSH.HostKeys)); err != nil {
		return r, fmt.Errorf("%s%s gave a bad login for machine %s: %w", plugin.Prefix, o.Cloud, o.ID, err)
	}
	return r, p.Store.save(r)
}

// start has a machine's program boot it, and learns where its sshd is now.
func (p *Provider) start(ctx context.Context, id string) error {
	r, err := p.Store.record(id)
	if err != nil {
		return err
	}
	if r.Cloud == "" {
		return fmt.Errorf("machine %s is a host of yours, which Coven cannot switch on", id)
	}
	program, model, err := p.plugins.find(r.Cloud)
	if err != nil {
		return err
	}
	// Asking for one that is gone would make an empty one.
	listed, err := program.List(ctx, model)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(listed, func(m plugin.Machine) bool { return m.ID == id }) {
		return fmt.Errorf("provider %s no longer has machine %s; remove its units with --force", r.Cloud, id)
	}
	_, err = p.reach(ctx, provider.Order{ID: id, Cloud: r.Cloud, Hostname: r.Hostname}, func(string) {})
	return err
}

// awaitBoot takes any failure for part of booting: cloud-init adds the user, the
// key and sudo only after sshd has started.
func awaitBoot(ctx context.Context, c *ssh.Client) (facts, error) {
	for deadline := time.Now().Add(bootTimeout); ; {
		f, err := gather(ctx, c)
		if err == nil || time.Now().After(deadline) {
			return f, err
		}
		if !waiting.Sleep(ctx, time.Second) {
			return f, errors.Join(err, ctx.Err())
		}
	}
}

// forgetDeleted drops the machines that their programs no longer list.
func (p *Provider) forgetDeleted(ctx context.Context) error {
	records, err := p.Store.records()
	if err != nil {
		return err
	}
	listed := map[string][]plugin.Machine{}
	for _, r := range records {
		if r.Cloud == "" {
			continue
		}
		if _, asked := listed[r.Cloud]; !asked {
			program, model, err := p.plugins.find(r.Cloud)
			if err == nil {
				listed[r.Cloud], err = program.List(ctx, model)
			}
			if err != nil {
				return err
			}
		}
		if !slices.ContainsFunc(listed[r.Cloud], func(m plugin.Machine) bool { return m.ID == r.ID }) {
			err = errors.Join(err, p.Forget(ctx, r.ID))
		}
	}
	return err
}

// plugins are the providers' programs, as one model calls them.
type plugins struct {
	programs string
	store    Store
}

// find returns a provider's program, and the model as it knows it.
func (pl plugins) find(name string) (plugin.Program, plugin.Model, error) {
	program, err := plugin.Find(name, pl.programs)
	if err != nil {
		return program, plugin.Model{}, err
	}
	s, err := pl.store.Settings()
	return program, plugin.Model{Name: pl.store.model, Tag: s.Tag, Dir: pl.store.path(cloudsDir, name), Project: s.Project, Offline: s.Offline}, err
}

func (pl plugins) delete(ctx context.Context, r record) error {
	program, model, err := pl.find(r.Cloud)
	if err != nil {
		return err
	}
	return program.Destroy(ctx, model, r.ID)
}

// deleteAll has each program remove what else it made, such as a network.
func (pl plugins) deleteAll(ctx context.Context) error {
	entries, err := os.ReadDir(pl.store.path(cloudsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		program, model, failure := pl.find(e.Name())
		if failure == nil {
			failure = program.DestroyAll(ctx, model)
		}
		err = errors.Join(err, failure)
	}
	return err
}
