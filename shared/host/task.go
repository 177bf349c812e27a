package host

import (
	"context"
	"fmt"

	"github.com/coreos/go-systemd/v22/dbus"
	bus "github.com/godbus/dbus/v5"
)

// Task is a transient systemd unit that runs its steps once. It keeps running if the agent exits.
type Task struct {
	Name        string // with ".service"
	Description string
	Env         []string
	Steps       []Step
	// Log is a file to which the steps' output is added.
	Log string
	// Binds are mounts that only the task sees.
	Binds []Bind
}

// Step is a command of a task, with the program's whole path.
type Step struct {
	Args []string
	// Optional lets the task go on if the step fails.
	Optional bool
}

// Bind shows Source at Target, read-only.
type Bind struct{ Source, Target string }

func (t Task) properties() []dbus.Property {
	// The fields are in the order of systemd's D-Bus signatures.
	type command struct {
		Path     string
		Args     []string
		Optional bool
	}
	type bind struct {
		Source, Target string
		Optional       bool
		Flags          uint64
	}
	var commands []command
	for _, s := range t.Steps {
		commands = append(commands, command{s.Args[0], s.Args, s.Optional})
	}
	var binds []bind
	for _, b := range t.Binds {
		binds = append(binds, bind{Source: b.Source, Target: b.Target})
	}
	return []dbus.Property{
		dbus.PropDescription(unitMark + t.Description),
		dbus.PropType("oneshot"),
		{Name: "CollectMode", Value: bus.MakeVariant("inactive-or-failed")},
		{Name: "Environment", Value: bus.MakeVariant(append([]string{"PATH=" + SearchPath}, t.Env...))},
		{Name: "ExecStart", Value: bus.MakeVariant(commands)},
		{Name: "StandardOutputFileToAppend", Value: bus.MakeVariant(t.Log)},
		{Name: "BindReadOnlyPaths", Value: bus.MakeVariant(binds)},
	}
}

// Launch starts a task, and does not wait for it. systemd forgets a task that
// has ended, however it ended.
func (s *Systemd) Launch(ctx context.Context, t Task) error {
	return s.call("start "+t.Name, func(conn *dbus.Conn) error {
		_, err := conn.StartTransientUnitContext(ctx, t.Name, "fail", t.properties(), nil)
		return err
	})
}

// Running reports whether a task was launched and has not ended.
func (s *Systemd) Running(ctx context.Context, name string) (bool, error) {
	conn, err := s.connect()
	if err != nil {
		return false, err
	}
	units, err := conn.ListUnitsByNamesContext(ctx, []string{name})
	if err != nil {
		return false, fmt.Errorf("cannot observe %s: %w", name, err)
	}
	return len(units) == 1 && (units[0].JobId != 0 || units[0].ActiveState != "inactive" && units[0].ActiveState != "failed"), nil
}
