package host

import (
	"context"
	"fmt"
	"sync"
	"syscall"

	"github.com/coreos/go-systemd/v22/dbus"
	bus "github.com/godbus/dbus/v5"
)

// Systemd drives PID 1 over D-Bus. The zero value is ready for use, and
// connects again when systemd has re-executed itself.
type Systemd struct {
	mu   sync.Mutex
	conn *dbus.Conn
}

// UnitState is what systemd says of a unit.
type UnitState struct {
	Active string // "active", "activating", "inactive", "failed", ...
	Sub    string // "running", "auto-restart", ...
	// Stale is set when the unit's file changed since systemd read it.
	Stale bool
}

func (s *Systemd) connect() (*dbus.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil && s.conn.Connected() {
		return s.conn, nil
	}
	if s.conn != nil {
		s.conn.Close()
	}
	// The connection outlives any one call, so it takes no caller's context.
	conn, err := dbus.NewSystemdConnectionContext(context.Background())
	if err != nil {
		s.conn = nil
		return nil, fmt.Errorf("cannot reach systemd: %w", err)
	}
	s.conn = conn
	return conn, nil
}

// call makes one call to systemd. what completes "cannot ..." in its error.
func (s *Systemd) call(what string, do func(*dbus.Conn) error) error {
	conn, err := s.connect()
	if err == nil {
		err = do(conn)
	}
	if err != nil {
		return fmt.Errorf("cannot %s: %w", what, err)
	}
	return nil
}

// State observes a unit. One that does not exist is inactive.
func (s *Systemd) State(ctx context.Context, name string) (UnitState, error) {
	conn, err := s.connect()
	if err != nil {
		return UnitState{}, err
	}
	units, err := conn.ListUnitsByNamesContext(ctx, []string{name})
	if err == nil && len(units) != 1 {
		err = fmt.Errorf("systemd lists %d units of that name", len(units))
	}
	if err != nil {
		return UnitState{}, fmt.Errorf("cannot observe %s: %w", name, err)
	}
	stale, err := conn.GetUnitPropertyContext(ctx, name, "NeedDaemonReload")
	if err != nil {
		return UnitState{}, fmt.Errorf("cannot observe %s: %w", name, err)
	}
	u := units[0]
	return UnitState{Active: u.ActiveState, Sub: u.SubState, Stale: stale.Value.Value() == true || u.LoadState != "loaded"}, nil
}

// Reload makes systemd read the unit files again.
func (s *Systemd) Reload(ctx context.Context) error {
	return s.call("reload systemd", func(conn *dbus.Conn) error { return conn.ReloadContext(ctx) })
}

// Start starts a unit and waits until it has.
func (s *Systemd) Start(ctx context.Context, name string) error {
	return s.job(ctx, "start", name, (*dbus.Conn).StartUnitContext)
}

// Restart restarts a unit and waits until it has.
func (s *Systemd) Restart(ctx context.Context, name string) error {
	return s.job(ctx, "restart", name, (*dbus.Conn).RestartUnitContext)
}

// Stop stops a unit and waits until it has. It also clears a failure, since systemd
// lists a failed unit until the next boot, even after its file is deleted.
func (s *Systemd) Stop(ctx context.Context, name string) error {
	if err := s.job(ctx, "stop", name, (*dbus.Conn).StopUnitContext); err != nil {
		return err
	}
	if state, err := s.State(ctx, name); err != nil || state.Active != "failed" {
		return err
	}
	return s.call("reset "+name, func(conn *dbus.Conn) error { return conn.ResetFailedUnitContext(ctx, name) })
}

// Kill ends every process in a unit's cgroup, also those that Stop leaves.
func (s *Systemd) Kill(ctx context.Context, name string) error {
	return s.call("kill "+name, func(conn *dbus.Conn) error {
		return conn.KillUnitWithTarget(ctx, name, dbus.All, int32(syscall.SIGKILL))
	})
}

type jobFunc func(*dbus.Conn, context.Context, string, string, chan<- string) (int, error)

func (s *Systemd) job(ctx context.Context, verb, name string, queue jobFunc) error {
	conn, err := s.connect()
	if err != nil {
		return err
	}
	done := make(chan string, 1)
	if _, err := queue(conn, ctx, name, "replace", done); err != nil {
		return fmt.Errorf("cannot %s %s: %w", verb, name, err)
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("cannot %s %s: %s: %s", verb, name, result, LastLogLine(ctx, name))
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("cannot %s %s: %w", verb, name, ctx.Err())
	}
}

// LastLogLine returns the last line that a unit's own processes logged.
func LastLogLine(ctx context.Context, name string) string {
	out, err := Output(Command(ctx, "journalctl", "--boot", "--lines=1", "--output=cat", "_SYSTEMD_UNIT="+name))
	if err != nil || out == "" {
		return "see journalctl -u " + name
	}
	return LastLines(out, 1)
}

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
