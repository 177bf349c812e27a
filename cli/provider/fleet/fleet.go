// Package fleet opens the providers of a model, which may have both local and remote
// machines. It is the only code outside the providers that tells the two apart.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"coven/cli/artifacts"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/cli/provider/remote"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/host"
)

// Default names the provider of a model that chooses none. It makes machines on this host.
const Default = "local"

// The providers' folders, in the model's.
const (
	// localDir may be a link to another operator's, after a takeover.
	localDir  = "local"
	remoteDir = "remote"
)

// Config says which model a Fleet serves.
type Config struct {
	// Model is the model's name, and Dir its folder.
	Model, Dir string
	// Provider is empty if the model has stored none yet.
	Provider string
	// Home is COVEN_HOME.
	Home      string
	Artifacts artifacts.Store
	// Offline gives a new model's machines no way out of the host.
	Offline bool
}

// Fleet is all of a model's machines. It sends each call to the provider that has the machine.
type Fleet struct {
	// Provider is the model's own, from which new machines come unless they are placed elsewhere.
	Provider provider.Provider
	// Detached is set if the model was taken over without its machines.
	Detached bool

	cfg      Config
	localDir string
	local    *local.Provider
	remote   *remote.Provider
}

// Open returns a model's machines. It changes nothing.
func Open(cfg Config) *Fleet {
	f := &Fleet{cfg: cfg, localDir: filepath.Join(cfg.Dir, localDir)}
	if target, err := os.Readlink(f.localDir); err == nil && filepath.IsAbs(target) {
		f.localDir = target
	}
	if f.open(); cfg.Provider == "" {
		// A damaged file must not keep the model from being destroyed.
		settings, _ := f.remote.Store.Settings()
		f.cfg.Provider = settings.Provider
		f.open()
	}
	return f
}

func (f *Fleet) open() {
	c := f.cfg
	f.local = local.Open(local.Config{Model: c.Model, Dir: f.localDir, Home: c.Home, Cache: c.Artifacts.Cache, Offline: c.Offline})
	f.remote = remote.Open(remote.Config{Model: c.Model, Dir: filepath.Join(c.Dir, remoteDir), Programs: c.Artifacts.Programs, Provider: f.Name(), Offline: c.Offline})
	if f.Provider = f.remote; f.Name() == Default {
		f.Provider = f.local
	}
}

// Name is that of the model's own provider.
func (f *Fleet) Name() string { return cmp.Or(f.cfg.Provider, Default) }

func (f *Fleet) of(id string) provider.Provider {
	if f.remote.Store.Has(id) {
		return f.remote
	}
	return f.local
}

// Check refuses work on machines that the model's folder cannot reach.
func (f *Fleet) Check() error {
	if f.Detached {
		return fmt.Errorf("model %s was taken over without its machines, so this folder cannot make, enter or stop one; take it over with --hosts, or on the host of local ones with --machines", f.cfg.Model)
	}
	return nil
}

// Enter runs work with the privileges that entering the machines needs.
func (f *Fleet) Enter(ctx context.Context, work func() error) error {
	release, err := f.Provider.Elevate(ctx)
	if err != nil {
		return err
	}
	defer release()
	return work()
}

// List returns the machines in the order of their numbers.
func (f *Fleet) List(ctx context.Context) ([]provider.Machine, error) {
	near, nearErr := f.local.Machines(ctx)
	far, farErr := f.remote.Machines(ctx)
	byNumber := func(a, b provider.Machine) int { return provider.CompareIDs(a.ID, b.ID) }
	return slices.SortedFunc(slices.Values(append(near, far...)), byNumber), errors.Join(nearErr, farErr)
}

// Machine returns a machine to run Coven's commands on, and copy files to.
func (f *Fleet) Machine(id string) transfer.Machine {
	return transfer.Machine{ID: id, Via: f, CheapCopies: f.of(id).Traits().CheapCopies}
}

// Exec runs cmd on a machine.
func (f *Fleet) Exec(ctx context.Context, id string, cmd provider.Command) error {
	if err := f.Check(); err != nil {
		return err
	}
	return f.of(id).Exec(ctx, id, cmd)
}

// Attach runs a program on a machine, with the operator's terminal.
func (f *Fleet) Attach(ctx context.Context, id string, args []string, in, out *os.File) error {
	return f.of(id).Attach(ctx, id, args, in, out)
}

// Act changes a machine's power or network.
func (f *Fleet) Act(ctx context.Context, id string, action provider.Action) error {
	return f.of(id).Act(ctx, id, action)
}

// Dial connects to a port of any machine.
func (f *Fleet) Dial(ctx context.Context, to netip.AddrPort, direct api.Dial) (net.Conn, error) {
	return f.remote.Dial(ctx, to, direct)
}

// Gateway is the address at which the API balancer listens.
func (f *Fleet) Gateway() (netip.Addr, error) {
	if f.Detached {
		return f.remote.Gateway()
	}
	return f.Provider.Gateway()
}

// Remove deletes a machine, or cleans a host of the operator's.
func (f *Fleet) Remove(ctx context.Context, id string) error { return f.of(id).Remove(ctx, id) }

// ForceRemove is Remove, but forgets a machine elsewhere that cannot be removed.
func (f *Fleet) ForceRemove(ctx context.Context, id string, progress progress.Reporter) error {
	err := f.Remove(ctx, id)
	if err == nil || ctx.Err() != nil || !f.remote.Store.Has(id) {
		return err
	}
	progress.Note("WARNING " + err.Error() + "; it is left as it is")
	return f.remote.Forget(ctx, id)
}

// Abandon is Remove for a machine that never got a unit, and so may be left behind if it is out of reach.
func (f *Fleet) Abandon(ctx context.Context, id string, progress progress.Reporter) error {
	if err := f.remote.Abandon(ctx, id, progress.Note); err != nil {
		return err
	}
	return f.local.Remove(ctx, id)
}

// Destroy removes every machine. With force it gives up on the remote ones that cannot be removed.
func (f *Fleet) Destroy(ctx context.Context, force bool, progress progress.Reporter) error {
	// Remote machines may be reached over the local ones' network.
	if err := f.remote.Destroy(ctx); err != nil && force && ctx.Err() == nil {
		progress.Note("WARNING these are left as they are, with the cluster's data and keys: " + err.Error())
	} else if err != nil {
		return fmt.Errorf("%w\nRun the command again, or add --force to leave those as they are", err)
	}
	if err := f.local.Destroy(ctx); err != nil {
		return fmt.Errorf("%w; run the command again", err)
	}
	return nil
}

// FindHost returns the machine that was enrolled as that host.
func (f *Fleet) FindHost(t provider.Target) (id string, found bool) { return f.remote.Find(t) }

// Unknown reports whether a machine may exist although this folder cannot reach it:
// another operator enrolled it, or a takeover missed it.
func (f *Fleet) Unknown(id string) bool { return f.Name() != Default && !f.remote.Store.Has(id) }

// Adopt records those of a source's hosts that are the model's, and returns those that
// belong to no model. Until Confirm, the adopted ones are never cleaned.
func (f *Fleet) Adopt(ctx context.Context, s provider.Source, progress progress.Reporter) (free []provider.Host, err error) {
	if f.Name() == Default {
		return nil, nil
	}
	if err := f.remote.Configure(s, nil); err != nil {
		return nil, err
	}
	free, silent, err := f.remote.Adopt(ctx, s.Hosts, s.AcceptNew)
	for _, cause := range silent {
		progress.Note("WARNING " + cause.Error())
	}
	return free, err
}

// Confirm makes the adopted machines the folder's own.
func (f *Fleet) Confirm() error { return f.remote.Confirm() }

// Probe asks each machine whose power is not known, so that List tells which are out of reach.
// With force, one that refuses the login counts as out of reach.
func (f *Fleet) Probe(ctx context.Context, acceptNew, force bool) error {
	return f.remote.Probe(ctx, acceptNew, force)
}

// UseFolder takes the local machines from another operator's folder, for this command.
func (f *Fleet) UseFolder(dir string) (err error) {
	if f.localDir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if !host.Exists(filepath.Join(f.localDir, local.StateFile)) {
		return fmt.Errorf("%s holds no machines; name the folder %q in the first operator's folder of the model", f.localDir, localDir)
	}
	f.open()
	return nil
}

// KeepFolder makes the choice of UseFolder last, by a link in the model's folder.
func (f *Fleet) KeepFolder() error {
	link := filepath.Join(f.cfg.Dir, localDir)
	if target, _ := os.Readlink(link); f.localDir == link || f.localDir == target {
		return nil
	}
	return os.Symlink(f.localDir, link)
}
