// Command ceph-agent runs a one-unit Ceph for development and tests.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"coven/charms/ceph-dev/ceph-agent/internal/server"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
)

func main() { os.Exit(agent.Main(catalog.Ceph, role)) }

func role(u *agent.Unit) agent.Role {
	s := server.New(u)
	return agent.Role{
		Phases: []phase.Phase{
			{Name: "preflight", Summary: "Check that the machine can run Ceph", Run: s.Preflight, Flags: []string{agent.FlagIgnorePreflight}},
			{Name: "packages", Summary: "Install the distribution's Ceph", Run: s.Packages},
			{Name: "data", Summary: "Make the keys and the stores of the monitor and the OSD, once", Run: s.Data},
			{Name: "config", Summary: "Write Ceph's configuration and keyrings", Run: s.Config},
			{Name: "mon", Summary: "Run the monitor", Run: s.Monitor},
			{Name: "daemons", Summary: "Run the OSD, the manager and the metadata server", Run: s.Daemons},
			{Name: "admin-key", Summary: "Replace the administrator's key, during a rotation", Run: s.AdminKey},
			{Name: "filesystem", Summary: "Make the CephFS file system that the masters name", Run: s.FileSystem},
			{Name: "ready", Summary: "Publish the monitor on the ceph-client relation, once Ceph serves", Run: s.Ready},
		},
		Leave:    []phase.Phase{{Name: "ceph", Summary: "Stop Ceph and delete its data", Run: s.Leave}},
		Routes:   []agent.Route{s.CredentialRoute()},
		Checks:   s.Checks,
		Commands: []*cobra.Command{server.PrepareCommand()},
	}
}
