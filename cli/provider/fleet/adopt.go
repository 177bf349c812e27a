package fleet

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/shared/host"
)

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
