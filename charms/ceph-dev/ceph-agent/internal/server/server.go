// Package server holds the phases of a ceph-dev unit.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"coven/charms/ceph-dev/ceph-agent/internal/ceph"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/relation"
	"coven/shared/storage"
)

const (
	configPath = host.ConfigDir + "/ceph-dev.conf"
	// clientConfigPath is where Ceph's commands look.
	clientConfigPath = "/etc/ceph/ceph.conf"

	replaceUnit = "remove this unit and add a new one, which starts empty"
)

// Server keeps one machine's Ceph.
type Server struct {
	self     *agent.Identity
	replica  *agent.Replica
	settings *agent.Settings
	services *agent.Services
	packages *agent.Packages
	dir      string
	run      ceph.Runner
	// serving asks a daemon whether it does its work.
	serving func(ceph.Daemon, context.Context) error

	// fileSystem is the name that Ceph gave when it was last asked, and listed is when that was.
	fileSystem string
	listed     time.Time
}

// New returns the server of a unit.
func New(u *agent.Unit) *Server {
	return &Server{
		self: &u.Identity, replica: u.Replica, settings: &u.Settings, services: u.Services, packages: u.Packages,
		dir: u.Path("data"), run: ceph.Run, serving: ceph.Daemon.Serving,
	}
}

// Packages installs Ceph.
func (s *Server) Packages(ctx context.Context, p *phase.Pass) error {
	return s.packages.Ensure(ctx, p, storage.ServerPackages())
}

// Data makes the cluster if there is none, and refuses one that is damaged.
func (s *Server) Data(ctx context.Context, p *phase.Pass) error {
	if !host.Exists(s.dir) {
		// Once the monitor is published the masters may have volumes here, so an empty Ceph must not replace it.
		if p.Record.Ceph != nil {
			return phase.Blocked("Ceph's data in %s is gone; put it back, or %s", s.dir, replaceUnit)
		}
		return p.Change("make Ceph's keys and stores in "+s.dir, func() error { return ceph.Create(ctx, s.run, s.dir, p.Self.Address) })
	}
	c, err := ceph.Load(s.dir)
	switch {
	case err != nil:
		return phase.Blocked("cannot use Ceph's data: %v; put the file back, or %s", err, replaceUnit)
	case c.Lost() != "":
		return phase.Blocked("Ceph's store %s is gone; put it back, or %s", c.Lost(), replaceUnit)
	case c.Address != p.Self.Address:
		return phase.Blocked("Ceph's monitor cannot move from %s to %s; give the machine its old address, or %s", c.Address, p.Self.Address, replaceUnit)
	}
	return nil
}

// Config writes the files that follow from the cluster's identity.
func (s *Server) Config(_ context.Context, p *phase.Pass) error {
	c, err := ceph.Load(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return phase.Waiting("waiting for Ceph's stores")
	} else if err != nil {
		return err
	}
	files := append(c.Keyrings(), host.Public(configPath, c.Config()))
	if !foreign(clientConfigPath) {
		files = append(files, host.Public(clientConfigPath, c.ClientConfig()))
	}
	return p.Write(files...)
}

// foreign reports whether path holds a configuration that Coven did not write.
func foreign(path string) bool {
	data, _ := os.ReadFile(path) // A file that cannot be read counts as foreign.
	return host.Exists(path) && !strings.HasPrefix(string(data), ceph.Mark)
}

// Ready publishes the monitor. It stays published through a later fault, since
// clients wait for Ceph to come back.
func (s *Server) Ready(ctx context.Context, p *phase.Pass) error {
	if err := s.await(ctx, ceph.OSD, ceph.MDS); err != nil {
		return err
	}
	bag := *cmp.Or(p.Record.Ceph, new(relation.CephBag))
	bag.Monitors = []string{ceph.Identity{Address: p.Self.Address}.Monitor()}
	p.Record.Ceph = &bag
	p.Message = "Ceph is serving; not for production: it keeps one copy, in a file"
	return related(p)
}

func related(p *phase.Pass) error {
	spec, app := p.View.Spec, p.Self.Unit.App()
	fix := p.View.Command(fmt.Sprintf("integrate %[2]s:%[1]s %[3]s:%[1]s", catalog.CephClient, spec.MasterApp(), app))
	switch other := spec.CephApp(); other {
	case app:
		return nil
	case "":
		return phase.Blocked("no %s relation; run: %s", catalog.CephClient, fix)
	default:
		return phase.Blocked("no %s relation, as the masters use %s; remove that relation and run: %s", catalog.CephClient, other, fix)
	}
}

// AdminKey replaces the administrator's key when the cluster rotates its keys to this Ceph, and tells the leader.
func (s *Server) AdminKey(ctx context.Context, p *phase.Pass) error {
	in := p.View.Storage
	if in == nil || in.Provider != p.Self.Unit || !in.Rotating() || p.Record.Ceph == nil {
		return nil
	}
	c, err := ceph.Load(s.dir)
	if err == nil && c.AdminGeneration < in.RotateTo {
		err = p.Change("replace the administrator's key", func() error { return c.ReplaceAdminKey(ctx, s.run, in.RotateTo) })
	}
	if err == nil {
		p.Record.Ceph = &relation.CephBag{Monitors: p.Record.Ceph.Monitors, AdminGeneration: in.RotateTo}
	}
	return err
}

// CredentialRoute gives the administrator's key to the masters that are related.
func (s *Server) CredentialRoute() agent.Route {
	return agent.Route{
		Pattern: "GET " + api.CephPath,
		Allow:   func(c agent.Caller) bool { return c.Role == catalog.Master && c.Alive() },
		Handle: agent.JSON(func(context.Context, agent.Caller, struct{}) (storage.Credential, error) {
			return s.credential(s.replica.Ledger().Spec.CephApp())
		}),
	}
}

func (s *Server) credential(relatedApp string) (storage.Credential, error) {
	if app := s.self.Name.App(); relatedApp != app {
		return storage.Credential{}, api.Errorf(http.StatusForbidden, "%s has no %s relation to the masters", app, catalog.CephClient)
	}
	c, err := ceph.Load(s.dir)
	if err != nil {
		return storage.Credential{}, fmt.Errorf("%s has no Ceph yet: %w", s.self.Name, err)
	}
	return c.Admin(), nil
}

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
