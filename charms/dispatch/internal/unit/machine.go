package unit

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
)

// machine is the unit's share of its machine: its folder, its stored state and its agent's service.
type machine struct {
	juju    *hook.Context
	role    catalog.Role
	dir     unitDir
	state   state
	systemd host.Systemd
}

func openMachine(juju *hook.Context, role catalog.Role) (m *machine, err error) {
	m = &machine{juju: juju, role: role, dir: unitDirFor(role)}
	m.state, err = host.LoadOptional[state](m.dir.stateFile())
	return m, err
}

func (m *machine) isMaster() bool { return m.role == catalog.Master }

func (m *machine) save() error { return host.Save(m.dir.stateFile(), m.state) }

// owns reports whether the machine's agent is this unit's. If not, nothing on
// the machine may be touched.
func (m *machine) owns() bool {
	return m.state.Unit == m.juju.Unit && m.state.ModelUUID == m.juju.ModelUUID
}

func (m *machine) installed() bool { return m.owns() && api.Installed(m.role) }

// acquire makes the folder this unit's, unless another unit or another cluster's agent is in the way.
func (m *machine) acquire() error {
	if m.owns() {
		return nil
	}
	if m.state.CharmDir != "" && m.state.CharmDir != m.juju.CharmDir && host.Exists(m.state.CharmDir) {
		return phase.Blocked("the machine holds %s, and has room for one node and one e2e unit; remove this unit, and add one on another machine", m.state.Unit)
	}
	for _, c := range catalog.Charms() {
		if unitDirFor(c.Role) == m.dir && host.Exists(api.StateDir(c.Role)) {
			return phase.Blocked("the machine holds a Coven %s already; use another machine, or delete its pods and data with: %s uninstall --force", c.Role, host.Bin(c.Role.Agent()))
		}
	}
	if err := errors.Join(os.MkdirAll(host.StateRoot, 0o755), os.MkdirAll(string(m.dir), 0o700)); err != nil {
		return err
	}
	m.state = state{Unit: m.juju.Unit, Role: m.role, ModelUUID: m.juju.ModelUUID, CharmDir: m.juju.CharmDir}
	return m.save()
}

// uninstalled reports whether the cluster has removed the unit, and its agent has cleaned the machine.
func (m *machine) uninstalled() bool { return m.owns() && m.state.Joined && !m.installed() }

// release gives up the folder, if it is this unit's.
func (m *machine) release(ctx context.Context) error {
	if !m.owns() {
		return nil
	}
	return m.dir.remove(ctx, &m.systemd)
}

// installer runs commands on the unit's own machine.
func (m *machine) installer() install.Machine {
	return install.Machine{ID: m.juju.Machine, Run: func(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error) {
		cmd := host.Command(ctx, args[0], args[1:]...)
		cmd.Stdin = stdin
		out, err := host.Output(cmd)
		return []byte(out), err
	}}
}

// identify remembers the answer, because an agent that has a grant gives none,
// and its installation may have been cut short.
func (m *machine) identify(ctx context.Context) (api.Identity, error) {
	if m.installed() {
		return m.state.Identity, nil
	}
	id, err := m.installer().Identify(ctx, m.role)
	if err != nil {
		return id, err
	}
	m.state.Identity = id
	return id, m.save()
}

// runAgent runs one of the agent's commands.
func (m *machine) runAgent(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error) {
	return m.installer().Run(ctx, stdin, append([]string{host.Bin(m.role.Agent())}, args...)...)
}

// whyAgentIsSilent is the status of a unit whose agent does not answer. A stopped
// agent is not started, so that an operator can work on the machine undisturbed.
func (m *machine) whyAgentIsSilent(ctx context.Context) error {
	service := m.role.Service()
	state, err := m.systemd.State(ctx, service)
	switch {
	case err != nil:
		return err
	case state.Active == "inactive":
		return phase.Blocked("the agent is stopped; run: juju exec --unit %s -- systemctl start %s", m.juju.Unit, service)
	case state.Sub == "start":
		return phase.Busy("the agent is starting")
	}
	return phase.Blocked("the agent does not answer: %s", host.LastLogLine(ctx, service))
}

// dispatchProgram is the file in the charm that Juju runs.
const dispatchProgram = "dispatch"

// unitDir is the folder of one unit's state. A machine has one for a node and one
// for each other role, so two nodes cannot share a machine.
type unitDir string

func unitDirFor(role catalog.Role) unitDir {
	if role.IsNode() {
		return host.StateRoot + "/juju-node"
	}
	return unitDir(host.StateRoot + "/juju-" + role)
}

func (d unitDir) stateFile() string { return filepath.Join(string(d), "unit.json") }
func (d unitDir) rerunFile() string { return filepath.Join(string(d), "unfinished") }

// failedRefreshFile says why the charm's programs failed their trial. They are not tried again until the next refresh.
func (d unitDir) failedRefreshFile() string { return filepath.Join(string(d), "failed-refresh") }

// watcher is the program of the watcher's service. It is a copy of dispatch, because a refresh rewrites the charm's folder.
func (d unitDir) watcher() string { return filepath.Join(string(d), dispatchProgram) }

func (d unitDir) service() host.Service {
	return host.Service{
		Name:        "coven-" + filepath.Base(string(d)) + ".service",
		Description: "tells Juju of the agent's changes",
		Command:     []string{d.watcher(), WatchCommand, string(d)},
		Settings:    []host.Setting{{Name: "Type", Value: "exec"}},
	}
}

// remove deletes the folder and the watcher's service. It stops the watcher last, since that may be the caller.
func (d unitDir) remove(ctx context.Context, systemd *host.Systemd) error {
	name := d.service().Name
	if err := errors.Join(os.RemoveAll(host.WantsPath(name)), os.RemoveAll(host.UnitPath(name)), os.RemoveAll(string(d))); err != nil {
		return err
	}
	// Another unit on the machine may still use the state root, and then removing it fails.
	_ = os.Remove(host.StateRoot)
	if s, err := systemd.State(ctx, name); err != nil || s.Active == "inactive" {
		return err
	}
	return systemd.Stop(ctx, name)
}

// state is what a unit keeps on its machine, so that the watcher has it too.
type state struct {
	Unit      ledger.Unit  `json:"unit"`
	Role      catalog.Role `json:"role"`
	ModelUUID string       `json:"modelUUID"`
	CharmDir  string       `json:"charmDir"`
	// Programs is the sizes and change times of the charm's programs, when they were last installed.
	Programs string `json:"programs,omitempty"`
	// Resource is the ID of the payload that is attached to the application.
	Resource string       `json:"resource,omitempty"`
	Identity api.Identity `json:"identity,omitzero"`
	// Manifests is the checksum of the last resource of extra manifests that was valid.
	Manifests string `json:"manifests,omitempty"`
	// ModelSeed is kept from the claim until the founder's agent has it.
	ModelSeed []byte `json:"modelSeed,omitempty"`
	// Rejoined is the epoch of the last restore that the agent was told of.
	Rejoined uint64 `json:"rejoined,omitempty"`
	// ModelKey is the public key of the cluster that the agent is installed for.
	ModelKey ledger.Key `json:"modelKey,omitzero"`
	// Joined is set once the agent is installed, and stays set after it has uninstalled itself.
	Joined bool `json:"joined,omitempty"`
	// Needed is set once a master that is being removed has seen related units that stay.
	Needed bool `json:"needed,omitempty"`
}
