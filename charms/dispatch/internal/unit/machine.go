package unit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/storage"
)

// place is a folder that one unit holds. A machine has one for a node, and one
// for each other role.
type place string

func placeFor(role catalog.Role) place {
	if role.IsNode() {
		return host.StateRoot + "/juju-node"
	}
	return place(host.StateRoot + "/juju-" + role)
}

func (p place) stateFile() string      { return filepath.Join(string(p), "unit.json") }
func (p place) unfinishedFile() string { return filepath.Join(string(p), "unfinished") }

// failedRefreshFile says why the charm's programs failed their trial. They are not tried again until the next refresh.
func (p place) failedRefreshFile() string { return filepath.Join(string(p), "failed-refresh") }

// watcher is a copy of dispatch, which a refresh leaves alone while it runs.
func (p place) watcher() string { return filepath.Join(string(p), "dispatch") }

func (p place) service() host.Service {
	return host.Service{
		Name:        "coven-" + filepath.Base(string(p)) + ".service",
		Description: "tells Juju of the agent's changes",
		Command:     []string{p.watcher(), WatchCommand, string(p)},
		Settings:    []host.Setting{{Name: "Type", Value: "exec"}},
	}
}

// vacate stops the watcher last, since it may be the caller.
func (p place) vacate(ctx context.Context, systemd *host.Systemd) error {
	name := p.service().Name
	if err := errors.Join(os.RemoveAll(host.WantsPath(name)), os.RemoveAll(host.UnitPath(name)), os.RemoveAll(string(p))); err != nil {
		return err
	}
	// Another unit on the machine may still use this, and then it stays.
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
	// Programs tells the files of the charm that were last copied.
	Programs string `json:"programs,omitempty"`
	// Resource is the ID of the payload that is attached to the application.
	Resource string       `json:"resource,omitempty"`
	Identity api.Identity `json:"identity,omitzero"`
	// ModelSeed is kept from the claim until the founder's agent has it.
	ModelSeed []byte `json:"modelSeed,omitempty"`
	// ModelKey is that of the model that the agent is installed for.
	ModelKey ledger.Key `json:"modelKey,omitzero"`
	// Joined stays set when the agent has cleaned the machine.
	Joined bool `json:"joined,omitempty"`
	// Needed is set once a master that is being removed has seen units that stay.
	Needed bool `json:"needed,omitempty"`
}

func (u *unit) save() error { return host.Save(u.place.stateFile(), u.state) }

// owns reports whether the machine's agent is this unit's. If not, nothing on
// the machine may be touched.
func (u *unit) owns() bool {
	return u.state.Unit == u.juju.Unit && u.state.ModelUUID == u.juju.ModelUUID
}

func (u *unit) installed() bool { return u.owns() && api.Installed(u.charm.Role) }

func (u *unit) takePlace() error {
	if u.owns() {
		return nil
	}
	if u.state.CharmDir != "" && u.state.CharmDir != u.juju.CharmDir && host.Exists(u.state.CharmDir) {
		return phase.Blocked("the machine holds %s, and has room for one node and one e2e unit; remove this unit, and add one on another machine", u.state.Unit)
	}
	for _, c := range catalog.Charms() {
		if placeFor(c.Role) == u.place && host.Exists(api.StateDir(c.Role)) {
			return phase.Blocked("the machine holds a Coven %s already; use another machine, or delete its pods and data with: %s uninstall --force", c.Role, host.Bin(c.Role.Agent()))
		}
	}
	if err := errors.Join(os.MkdirAll(host.StateRoot, 0o755), os.MkdirAll(string(u.place), 0o700)); err != nil {
		return err
	}
	u.state = state{Unit: u.juju.Unit, Role: u.charm.Role, ModelUUID: u.juju.ModelUUID, CharmDir: u.juju.CharmDir}
	return u.save()
}

// retired reports whether the cluster has removed the unit, and its agent has gone.
func (u *unit) retired() bool { return u.owns() && u.state.Joined && !u.installed() }

func (u *unit) prepareMachine(ctx context.Context, p *phase.Pass) error {
	if err := u.takePlace(); err != nil || u.retired() {
		return err
	}
	if err := u.copyPrograms(ctx, p); err != nil {
		return err
	}
	s := u.place.service()
	if file := s.File(); !file.Matches() || !host.Enabled(s.Name) {
		if err := errors.Join(p.Write(file), host.Enable(s.Name), u.systemd.Reload(ctx)); err != nil {
			return err
		}
	}
	if err := u.systemd.Start(ctx, s.Name); err != nil {
		return err
	}
	if reason := host.Content(u.place.failedRefreshFile()); len(reason) > 0 {
		return phase.Blocked("%s; run juju refresh with a charm that works", reason)
	}
	return nil
}

// copyPrograms looks in every hook, since a forced refresh brings no upgrade-charm.
func (u *unit) copyPrograms(ctx context.Context, p *phase.Pass) error {
	agent := u.charm.Role.Agent()
	copies := []struct{ from, to string }{{agent, host.Bin(agent)}, {"dispatch", u.place.watcher()}}
	if u.charm.Role.IsNode() && host.Exists(filepath.Join(u.juju.CharmDir, storage.Program)) {
		copies = append(copies, struct{ from, to string }{storage.Program, host.Bin(storage.Program)})
	}
	stamp, whole := "", true
	for _, c := range copies {
		info, err := os.Stat(filepath.Join(u.juju.CharmDir, c.from))
		if err != nil {
			return err
		}
		stamp += fmt.Sprintln(info.Size(), info.Sys().(*syscall.Stat_t).Ctim.Nano())
		whole = whole && host.Exists(c.to)
	}
	if whole && stamp == u.state.Programs {
		return nil
	}
	watcher, err := os.ReadFile(filepath.Join(u.juju.CharmDir, "dispatch"))
	if err == nil {
		err = errors.Join(p.Write(host.File{Path: u.place.watcher(), Data: watcher, Mode: 0o755}), os.RemoveAll(u.place.failedRefreshFile()))
	}
	for _, c := range copies {
		if err == nil && c.to != u.place.watcher() {
			err = u.installProgram(ctx, c.from)
		}
	}
	if _, failed := errors.AsType[install.TrialError](err); failed {
		err = host.Secret(u.place.failedRefreshFile(), []byte(strings.ReplaceAll(err.Error(), "\n", ". "))).Write()
	}
	if err != nil {
		return err
	}
	u.state.Programs = stamp
	return u.save()
}

// trialTimeout is how long a refreshed program has to come up.
const trialTimeout = 2 * time.Minute

// installProgram copies one of the charm's programs, with a trial if it replaces one that runs.
func (u *unit) installProgram(ctx context.Context, name string) error {
	program, err := install.Open(filepath.Join(u.juju.CharmDir, name))
	if err != nil {
		return err
	}
	refresh := install.Refresh{
		Machine: u.installer(), Role: u.charm.Role, Timeout: trialTimeout,
		Record: func(ctx context.Context) (relation.Record, error) { return u.client.Record(ctx, u.agent) },
		Report: func(step string) { u.juju.Log(ctx, step) },
		// Juju refreshes all units at once, and may bring a payload and options too.
		// So a worse status need not be the new agent's fault.
		Force: true,
	}
	switch enlisted := u.installed() && host.Exists(host.UnitPath(u.charm.Role.Service())); {
	case enlisted && name == u.charm.Role.Agent():
		_, err = refresh.Agent(ctx, program)
	case enlisted && host.Exists(host.Bin(name)):
		_, err = refresh.Driver(ctx, program)
	default:
		err = refresh.Machine.Copy(ctx, program, nil)
	}
	return err
}

// installer runs commands on the unit's own machine.
func (u *unit) installer() install.Machine {
	return install.Machine{ID: u.juju.Machine, Run: func(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error) {
		cmd := host.Command(ctx, args[0], args[1:]...)
		cmd.Stdin = stdin
		out, err := host.Output(cmd)
		return []byte(out), err
	}}
}

// identify remembers the answer, because an agent that has a grant gives none,
// and its installation may have been cut short.
func (u *unit) identify(ctx context.Context) (api.Identity, error) {
	if u.installed() {
		return u.state.Identity, nil
	}
	id, err := u.installer().Identify(ctx, u.charm.Role)
	if err != nil {
		return id, err
	}
	u.state.Identity = id
	return id, u.save()
}
