package server

import (
	"context"
	"fmt"
	"path/filepath"

	"coven/charms/ceph-dev/ceph-agent/internal/ceph"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/host/preflight"
)

func checks() []preflight.Check {
	ours := func() bool { return host.OwnsUnit(unitName(ceph.Mon)) }
	return []preflight.Check{
		preflight.Memory(1500),
		preflight.Disk("/var/lib", 2048),
		preflight.Port(catalog.CephPortV2, "Ceph's monitor", ours),
		preflight.Port(catalog.CephPortV1, "Ceph's monitor", ours),
		{Name: "foreign-ceph", Run: func(context.Context) error { return noOtherCeph("/") }},
	}
}

// noOtherCeph looks for what packages, cephadm and MicroCeph keep of a cluster.
func noOtherCeph(root string) error {
	var found []string
	if path := filepath.Join(root, clientConfigPath); foreign(path) {
		found = append(found, path)
	}
	for _, pattern := range []string{"var/lib/ceph/mon/*", "var/lib/ceph/osd/*", "var/lib/ceph/*-*-*-*-*", "var/snap/microceph"} {
		paths, _ := filepath.Glob(filepath.Join(root, pattern)) // The patterns are valid.
		found = append(found, paths...)
	}
	if found != nil {
		return fmt.Errorf("%s belongs to another Ceph; use a machine without one", found[0])
	}
	return nil
}

// Checks lists what Preflight requires of a machine.
func (*Server) Checks(api.PreflightRequest) []preflight.Check { return checks() }

// Preflight keeps an unfit machine from being changed.
func (s *Server) Preflight(ctx context.Context, p *phase.Pass) error {
	// Once there is data, a disk that fills up must not stop repairs.
	if host.Exists(s.dir) && !p.ByHand {
		return nil
	}
	warnings, err := preflight.Run(ctx, checks(), s.settings.IgnorePreflight)
	for _, warning := range warnings {
		p.Warn("%s", warning)
	}
	if err != nil {
		return phase.Blocked("%v", err)
	}
	return nil
}
