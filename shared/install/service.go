package install

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

var errExited = errors.New("it exited")

// serviceState is what systemd reports of a service.
type serviceState struct{ sub, pid, restarts string }

func (s serviceState) running() bool { return s.sub == "running" }

func (m Machine) service(ctx context.Context, name string) (s serviceState, err error) {
	out, err := m.Run(ctx, nil, "systemctl", "show", "--property=SubState,MainPID,NRestarts", name)
	for line := range strings.Lines(string(out)) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "SubState":
			s.sub = value
		case "MainPID":
			s.pid = value
		case "NRestarts":
			s.restarts = value
		}
	}
	return s, err
}

// checkAlive returns errExited if a service has exited since the restart step started it.
func (m Machine) checkAlive(ctx context.Context, name string) error {
	switch s, err := m.service(ctx, name); {
	case err != nil:
		return err
	case s.sub == "dead":
		// The start is queued, and the count is still that of the last run.
		return fmt.Errorf("%s has not started", name)
	case s.sub == "auto-restart" || s.sub == "failed" || s.restarts != "0":
		return fmt.Errorf("%w: %s", errExited, m.lastError(ctx, name))
	}
	return nil
}

// lastError is the last error that a service's program logged, or else its last line.
func (m Machine) lastError(ctx context.Context, name string) string {
	// The log only adds detail, so a failure to read it is ignored.
	out, _ := m.Run(ctx, nil, "journalctl", "--output=cat", "--lines=200", "--quiet", "_SYSTEMD_UNIT="+name)
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	for i := len(lines) - 1; i >= 0; i-- {
		if strings.HasPrefix(lines[i], "ERROR ") || strings.HasPrefix(lines[i], "panic: ") {
			return strings.TrimPrefix(lines[i], "ERROR ")
		}
	}
	return lines[len(lines)-1]
}
