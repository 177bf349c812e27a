//go:build ceph

package ceph

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/ceph/go-ceph/cephfs"
	"golang.org/x/sync/errgroup"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/volume"
)

// Fence blocklists every client at the addresses. Clients that have one of the images open also get entries of
// their own, which stay after Unfence.
func (c Cluster) Fence(ctx context.Context, addresses []netip.Addr, volumes []volume.Handle) error {
	return c.withSession(ctx, func(s session) error {
		own, err := s.address()
		if err != nil {
			return err
		}
		if slices.Contains(addresses, own) {
			return fmt.Errorf("%s is this machine's own address, as Ceph sees it; fence from another machine, and put no NAT between the nodes and Ceph", own)
		}
		// Blocklist the single clients first: blocking their address ends their watches, by which they are found. An error
		// here must not stop the fence, and the second pass over the images reports it.
		_ = s.eachImage(volumes, func(i image) error { return i.blockWatchers(addresses) })
		for _, address := range addresses {
			if err := s.blocklist(WholeAddress(address)); err != nil {
				return err
			}
		}
		if err := s.awaitEnforcement(c.Config); err != nil {
			return err
		}
		return s.eachImage(volumes, func(i image) error { return i.evictAt(addresses) })
	})
}

// Unfence removes the blocklist entries for whole addresses.
func (c Cluster) Unfence(ctx context.Context, addresses []netip.Addr) error {
	return c.withSession(ctx, func(s session) error {
		for _, address := range addresses {
			if err := s.monCommand(command{Prefix: "osd blocklist", Op: "rm", Address: WholeAddress(address)}, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s session) eachImage(volumes []volume.Handle, work func(image) error) error {
	var group errgroup.Group
	// The monitors commit the entries that arrive together as one change.
	group.SetLimit(16)
	for _, h := range volumes {
		if h.Kind != storage.RBD {
			continue
		}
		group.Go(func() error {
			err := s.withPool(h.Store, func(p pool) error { return p.withImage(h.Name, work) })
			if err != nil && !isNotFound(err) {
				return fmt.Errorf("%s: %w", h, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (i image) blockWatchers(addresses []netip.Addr) error {
	watchers, err := i.rbd.ListWatchers()
	for _, w := range watchers {
		if err == nil && slices.Contains(addresses, AddressOf(w.Addr)) {
			err = i.pool.session.blocklist(w.Addr)
		}
	}
	return err
}

func (i image) evictAt(addresses []netip.Addr) error {
	locks, err := i.locks()
	for _, lock := range locks {
		if err == nil && slices.Contains(addresses, AddressOf(lock.Address)) {
			err = i.evict(lock)
		}
	}
	return err
}

// awaitEnforcement returns once the OSDs and the MDS have the OSD map with the new blocklist. It finds that out
// indirectly, because asking the daemons needs an administrator's rights.
func (s session) awaitEnforcement(config storage.Config) error {
	if err := s.conn.WaitForLatestOSDMap(); err != nil {
		return err
	}
	fs, err := s.fileSystem(config.FileSystem)
	if err != nil && !denied(err) {
		return err
	}
	pools := []string{config.Pool}
	if fs != nil {
		pools = append(pools, fs.DataPools...)
	}
	for _, name := range pools {
		if err := s.withPool(name, func(p pool) error { return p.awaitOSDs(name) }); err != nil && !isNotFound(err) {
			return fmt.Errorf("waiting for the OSDs of pool %s: %w", name, err)
		}
	}
	if fs == nil {
		return nil
	}
	if err := s.awaitMDS(fs.Name); err != nil && !denied(err) {
		return fmt.Errorf("waiting for the MDS: %w", err)
	}
	return nil
}

// awaitOSDs reads from every placement group of the pool. A group answers only once its OSD map is as new as the
// reader's. Object names map to groups by hash, so with 16 names for each group, the chance of missing a group is
// one in millions.
func (p pool) awaitOSDs(name string) error {
	var reply struct {
		Groups int `json:"pg_num"`
	}
	if err := p.session.monCommand(command{Prefix: "osd pool get", Pool: name, Var: "pg_num"}, &reply); err != nil {
		return err
	}
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(64)
	for n := 0; n < 16*reply.Groups && failed.Err() == nil; n++ {
		group.Go(func() error {
			_, err := p.io.Stat(absentObject + "." + strconv.Itoa(n))
			// An OSD also updates its map before it denies access.
			return ignoring(syscall.EPERM, ignoring(syscall.ENOENT, err))
		})
	}
	return group.Wait()
}

// awaitMDS sets a layout with a pool that does not exist, which makes the MDS fetch the newest OSD map before it
// refuses. An MDS that is not yet active reads the map as it starts.
func (s session) awaitMDS(name string) error {
	var dump struct {
		FileSystems []struct {
			MDSMap struct {
				Name string `json:"fs_name"`
				Info map[string]struct{ State string }
			}
		}
	}
	if err := s.monCommand(command{Prefix: "fs dump"}, &dump); err != nil {
		return err
	}
	for _, fs := range dump.FileSystems {
		for _, mds := range fs.MDSMap.Info {
			if fs.MDSMap.Name == name && mds.State == "up:active" {
				return s.withTree(name, "/", func(t tree) error {
					return ignoring(syscall.EINVAL, t.mount.SetXattr("/", "ceph.dir.layout.pool", []byte("absent-"+rand.Text()), cephfs.XattrDefault))
				})
			}
		}
	}
	return nil
}
