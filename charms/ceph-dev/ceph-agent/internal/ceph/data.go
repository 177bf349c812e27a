package ceph

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"coven/shared/host"
)

const identityFile = "identity.json"

// Runner runs one of Ceph's programs, and returns what it printed.
type Runner func(ctx context.Context, program string, args ...string) (string, error)

// Run is the Runner for the distribution's programs.
func Run(ctx context.Context, program string, args ...string) (string, error) {
	return host.Output(host.Command(ctx, "/usr/bin/"+program, args...))
}

// Load reads the cluster in dir. If there is none, the error is fs.ErrNotExist.
func Load(dir string) (Cluster, error) {
	id, err := host.Load[Identity](filepath.Join(dir, identityFile))
	return Cluster{id, dir}, err
}

// Lost returns the path of a store that is gone, or "".
func (c Cluster) Lost() string {
	for _, path := range []string{c.path(string(Mon), "store.db"), c.path(string(OSD), "block")} {
		if !host.Exists(path) {
			return path
		}
	}
	return ""
}

// Create makes a new cluster in dir, which must not exist. The keys and both
// stores appear in one rename, so no store that has served is ever made again.
func Create(ctx context.Context, run Runner, dir string, address netip.Addr) error {
	if err := create(ctx, run, dir, address); err != nil {
		return fmt.Errorf("cannot make Ceph's stores: %w", err)
	}
	return nil
}

func create(ctx context.Context, run Runner, dir string, address netip.Addr) error {
	if host.Exists(dir) {
		return fmt.Errorf("%s is there already", dir)
	}
	// Each attempt has its own folder: a killed one may have left a program running.
	earlier, err := filepath.Glob(dir + ".new-*")
	for _, path := range earlier {
		err = errors.Join(err, os.RemoveAll(path))
	}
	if err != nil {
		return err
	}
	staging, err := os.MkdirTemp(filepath.Dir(dir), filepath.Base(dir)+".new-")
	if err != nil {
		return err
	}
	c := Cluster{newIdentity(address), staging}
	if err := errors.Join(c.format(ctx, run), host.Save(c.path(identityFile), c.Identity)); err != nil {
		return err
	}
	if err := os.Rename(staging, dir); err != nil {
		return err
	}
	return host.SyncDir(filepath.Dir(dir))
}

// format needs no running monitor. The monitor's store starts with every user,
// and the OSD enters itself in the cluster's map when it first runs.
func (c Cluster) format(ctx context.Context, run Runner) error {
	config, keyring, monmap := c.path("mkfs.conf"), c.path("mkfs.keyring"), c.path("mkfs.monmap")
	for _, f := range append(c.Keyrings(), host.Secret(config, c.Config()), host.Secret(keyring, c.keyring(users...))) {
		if err := f.Write(); err != nil {
			return err
		}
	}
	common := func(d Daemon, args ...string) []string {
		return append([]string{"--mkfs", "--conf", config, "--id", d.id(), "--no-mon-config", "--admin-socket="}, args...)
	}
	var group errgroup.Group
	group.Go(func() error {
		_, err := run(ctx, "monmaptool", "--create", "--fsid", c.FSID, "--addv", Mon.id(), c.monitorVector(), "--enable-all-features", monmap)
		if err == nil {
			_, err = run(ctx, "ceph-mon", common(Mon, "--monmap", monmap, "--keyring", keyring)...)
		}
		return err
	})
	group.Go(func() error {
		_, err := run(ctx, "ceph-osd", common(OSD, "--osd-uuid", c.OSDUUID)...)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return errors.Join(os.Remove(config), os.Remove(keyring), os.Remove(monmap))
}
