package server

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"coven/charms/ceph-dev/ceph-agent/internal/ceph"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
)

const prepareCommand = "prepare-daemon"

// daemons are in the order in which they start. Each needs those before it to
// stop cleanly.
var daemons = []ceph.Daemon{ceph.Mon, ceph.OSD, ceph.Mgr, ceph.MDS}

var inputs = []string{configPath}

func unitName(d ceph.Daemon) string { return "coven-ceph-dev-" + string(d) + ".service" }

func service(d ceph.Daemon) host.Service {
	s := host.Service{
		Name: unitName(d), Description: "ceph-dev's " + string(d),
		Prepare: []string{host.Bin(catalog.Ceph.Agent()), prepareCommand, unitName(d)},
		Command: d.Command(configPath),
		Settings: []host.Setting{
			{Name: "LimitNOFILE", Value: "65536"}, {Name: "TasksMax", Value: "infinity"},
			{Name: "NoNewPrivileges", Value: "yes"}, {Name: "TimeoutStopSec", Value: "15"},
		},
	}
	for _, earlier := range daemons[:slices.Index(daemons, d)] {
		s.After = append(s.After, unitName(earlier))
	}
	return s
}

// PrepareCommand is what a daemon's unit runs before the daemon.
func PrepareCommand() *cobra.Command {
	return &cobra.Command{
		Use: prepareCommand + " UNIT", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			return errors.Join(host.Stamp(args[0], inputs), os.MkdirAll(ceph.RunDir, 0o700))
		},
	}
}

// Monitor keeps the monitor running. It also waits for the monitor to serve, since
// the other daemons back off for long if they find none.
func (s *Server) Monitor(ctx context.Context, p *phase.Pass) error {
	if err := s.services.Ensure(ctx, p, service(ceph.Mon), inputs); err != nil {
		return err
	}
	return s.await(ctx, ceph.Mon)
}

// Daemons keeps the daemons other than the monitor running.
func (s *Server) Daemons(ctx context.Context, p *phase.Pass) (err error) {
	for _, d := range daemons[1:] {
		err = errors.Join(err, s.services.Ensure(ctx, p, service(d), inputs))
	}
	return err
}

func (s *Server) await(ctx context.Context, daemons ...ceph.Daemon) error {
	for _, d := range daemons {
		if err := s.serving(d, ctx); err != nil {
			return phase.Waiting("waiting for Ceph's %s: %v", d, err)
		}
	}
	return nil
}

// Leave takes Ceph off the machine, except for its packages.
func (s *Server) Leave(ctx context.Context, p *phase.Pass) error {
	for _, d := range slices.Backward(daemons) {
		if err := s.services.Remove(ctx, p, unitName(d)); err != nil {
			return err
		}
	}
	paths := []string{configPath, ceph.RunDir, s.dir}
	if !foreign(clientConfigPath) {
		paths = append(paths, clientConfigPath)
	}
	return p.Remove(paths...)
}
