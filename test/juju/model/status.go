package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

// Status is what "juju status" shows.
type Status struct {
	Units map[string]UnitStatus
	// Versions holds the workload version of each application.
	Versions map[string]string
	// Machines lists the ids of the model's machines.
	Machines []string
}

// UnitStatus is one unit's part of a Status.
type UnitStatus struct {
	Workload, Message string
	// Agent is allocating, executing, idle, error or lost. A unit is idle only
	// if it has nothing to run.
	Agent      string
	FailedHook string
	// Hidden is the charm's own status while a failed hook hides it, as show-status-log has it.
	Hidden           string
	Machine, Address string
	Leader, Dying    bool
	// Ports has entries such as "80/tcp".
	Ports []string
}

// Status describes the model.
func (s *State) Status() Status {
	status := Status{Units: map[string]UnitStatus{}, Versions: map[string]string{}, Machines: s.Machines()}
	for name, app := range s.records.apps {
		status.Versions[name] = app.version
	}
	for name, u := range s.records.units {
		status.Units[name] = s.scheduler.unitStatus(u)
	}
	return status
}

func (s *scheduler) unitStatus(u *unit) UnitStatus {
	status := UnitStatus{
		Workload: u.workload, Message: u.message, Agent: "idle",
		Machine: u.machine.id, Leader: u.app.leader == u, Dying: u.dying, Ports: u.ports.list(false),
	}
	if !u.machine.provisioned() {
		status.Agent = "allocating"
		return status
	}
	status.Address = u.machine.link.Address.Addr().String()
	switch {
	case !u.machine.on:
		status.Agent, status.Workload, status.Message = "lost", "unknown", "agent lost"
	case u.failed != nil:
		status.FailedHook, status.Hidden = u.failed.name(u), status.Workload+": "+status.Message
		status.Agent, status.Workload, status.Message = "error", "error", fmt.Sprintf("hook failed: %q", status.FailedHook)
	case u.running != nil || s.busy(u):
		status.Agent = "executing"
	}
	return status
}

func (status Status) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Unit\tWorkload\tAgent\tMachine\tAddress\tPorts\tMessage")
	for _, name := range slices.SortedFunc(maps.Keys(status.Units), byNumber) {
		u := status.Units[name]
		if u.Leader {
			name += "*"
		}
		if u.Dying {
			name += " (dying)"
		}
		fmt.Fprintln(table, strings.Join([]string{name, u.Workload, u.Agent, u.Machine, u.Address, strings.Join(u.Ports, ","), u.Message}, "\t"))
	}
	_ = table.Flush() // A Builder takes all.
	return text.String()
}

// Machines lists the machines that should exist.
func (s *State) Machines() []string {
	return slices.SortedFunc(maps.Keys(s.records.machines), byNumber)
}

// MachineOn reports whether a machine exists and has power.
func (s *State) MachineOn(id string) bool {
	return s.records.machines[id] != nil && s.records.machines[id].on
}

// Placement returns the machine of each unit.
func (s *State) Placement() map[string]string {
	placement := map[string]string{}
	for name, u := range s.records.units {
		placement[name] = u.machine.id
	}
	return placement
}

// Hooks names the hooks that a unit has begun, also after it is gone. Actions
// and juju-exec are not among them.
func (s *State) Hooks(unit string) []string { return slices.Clone(s.history[unit]) }

// Stuck names a unit that is in an error which was not allowed, or is empty.
func (s *State) Stuck() string {
	for name, u := range s.records.units {
		if u.failed != nil && !s.allowed[[2]string{name, u.failed.name(u)}] {
			return name
		}
	}
	return ""
}
