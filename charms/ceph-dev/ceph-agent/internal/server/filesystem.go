package server

import (
	"context"
	"slices"
	"time"

	"coven/charms/ceph-dev/ceph-agent/internal/ceph"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
)

// relistInterval is how often the file systems are listed again while the metadata server is idle.
const relistInterval = 15 * time.Second

// FileSystem makes the file system. Each query of Ceph starts a process, so it asks
// again only when the metadata server is idle or the wanted name differs.
func (s *Server) FileSystem(ctx context.Context, p *phase.Pass) error {
	want := p.View.Spec.Ceph().FileSystem
	if s.fileSystem == "" || time.Since(s.listed) > relistInterval && (s.fileSystem != want || s.serving(ceph.MDS, ctx) != nil) {
		name, err := s.ensureFileSystem(ctx, p, want)
		if err != nil {
			return err
		}
		s.fileSystem, s.listed = name, time.Now()
	}
	if s.fileSystem != want {
		return phase.Blocked("cannot make file system %s: ceph-dev serves only one, and has %s; set %s back to %[2]s",
			want, s.fileSystem, catalog.OptCephFileSystem)
	}
	return nil
}

// ensureFileSystem returns the name of the file system that Ceph then has.
func (s *Server) ensureFileSystem(ctx context.Context, p *phase.Pass, want string) (string, error) {
	if p.DryRun {
		// The monitor may be among what the dry run did not make.
		if err := s.await(ctx, ceph.Mon); err != nil {
			return "", err
		}
	}
	admin := ceph.Admin{Run: s.run, Config: configPath}
	list, err := admin.FileSystems(ctx)
	switch i := slices.IndexFunc(list, func(fs ceph.FileSystem) bool { return fs.Name == want }); {
	case err != nil:
	case len(list) == 0:
		err = p.Change("make file system "+want, func() error { return admin.CreateFileSystem(ctx, want) })
	case i < 0:
		return list[0].Name, nil
	case list[i].Standbys != 0:
		err = p.Change("have file system "+want+" want no standby", func() error { return admin.WantNoStandby(ctx, want) })
	}
	return want, err
}
