package unit

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
)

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
	// ModelSeed is kept from the claim until the founder's agent has it.
	ModelSeed []byte `json:"modelSeed,omitempty"`
	// ModelKey is the public key of the cluster that the agent is installed for.
	ModelKey ledger.Key `json:"modelKey,omitzero"`
	// Joined is set once the agent is installed, and stays set after it has uninstalled itself.
	Joined bool `json:"joined,omitempty"`
	// Needed is set once a master that is being removed has seen related units that stay.
	Needed bool `json:"needed,omitempty"`
}
