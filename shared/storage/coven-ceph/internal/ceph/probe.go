//go:build ceph

package ceph

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"syscall"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/attach"
)

// absentObject names an object that never exists. Requests for it test access and change nothing.
const absentObject = "coven_absent"

// Probe returns Ceph's health and the pool's usage. It asks only the monitors, which answer even a blocklisted address.
func (c Cluster) Probe(ctx context.Context) (p storage.Probe, err error) {
	err = c.withSession(ctx, func(s session) (err error) {
		if p.Address, err = s.address(); err != nil {
			return err
		}
		var health struct {
			Status string
			Checks map[string]struct {
				Summary struct{ Message string }
				Muted   bool
			}
		}
		var usage struct {
			Pools []struct {
				Name  string
				Stats struct {
					Stored    uint64
					Available uint64 `json:"max_avail"`
				}
			}
		}
		fs, fsErr := s.fileSystem(c.Config.FileSystem)
		problems := []error{fsErr, s.monCommand(command{Prefix: "health"}, &health), s.monCommand(command{Prefix: "df"}, &usage)}
		// Ceph lets in a user that is limited to other machines, and then denies it everything.
		if !slices.ContainsFunc(problems, func(err error) bool { return !denied(err) }) {
			return fmt.Errorf("the monitors refuse every request of client.%s from this machine; check the user's rights", c.Config.User)
		}
		p.Health, p.HasFileSystem = health.Status, fs != nil
		for _, name := range slices.Sorted(maps.Keys(health.Checks)) {
			if check := health.Checks[name]; !check.Muted {
				p.Checks = append(p.Checks, check.Summary.Message)
			}
		}
		for _, pool := range usage.Pools {
			if pool.Name == c.Config.Pool {
				p.Used, p.Available = pool.Stats.Stored, pool.Stats.Available
			}
		}
		return errors.Join(slices.DeleteFunc(problems, denied)...)
	})
	return p, err
}

func (s session) address() (netip.Addr, error) {
	instance, err := s.conn.GetAddrs()
	return AddressOf(instance), err
}

type fileSystem struct {
	Name      string
	DataPools []string `json:"data_pools"`
}

// fileSystem is nil if there is none of that name.
func (s session) fileSystem(name string) (*fileSystem, error) {
	var all []*fileSystem
	err := s.monCommand(command{Prefix: "fs ls"}, &all)
	if i := slices.IndexFunc(all, func(fs *fileSystem) bool { return fs.Name == name }); i >= 0 {
		return all[i], nil
	}
	return nil, err
}

// CheckReachable fails with volume.ErrFenced or volume.ErrUnreachable if this machine cannot use Ceph.
func (c Cluster) CheckReachable(ctx context.Context) error {
	return c.withPool(ctx, c.Config.Pool, func(p pool) error {
		_, err := p.io.Stat(absentObject)
		return ignoring(syscall.ENOENT, err)
	})
}

// Monitors lists the monitors as the kernel needs them: by address, and all
// speaking one protocol.
func (c Cluster) Monitors(ctx context.Context) (m attach.Monitors, err error) {
	var dump struct {
		Mons []struct {
			Public struct {
				Addrvec []struct{ Type, Addr string }
			} `json:"public_addrs"`
		}
	}
	err = c.withSession(ctx, func(s session) error { return s.monCommand(command{Prefix: "mon dump"}, &dump) })
	byType := map[string][]string{}
	for _, mon := range dump.Mons {
		for _, a := range mon.Public.Addrvec {
			byType[a.Type] = append(byType[a.Type], a.Addr)
		}
	}
	if len(byType["v2"]) == len(dump.Mons) {
		return attach.Monitors{Addresses: byType["v2"], V2: true}, err
	}
	return attach.Monitors{Addresses: byType["v1"]}, err
}
