package host

import (
	"context"
	"fmt"
	"sync"
	"syscall"

	"github.com/coreos/go-systemd/v22/dbus"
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

// Stop stops a unit and waits until it has.
func (s *Systemd) Stop(ctx context.Context, name string) error {
	return s.job(ctx, "stop", name, (*dbus.Conn).StopUnitContext)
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
