package model

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"coven/shared/host"
)

// slot is the place of a program on a machine. While a replacement is on trial
// the old program is kept beside it, which tells a later run of one that was killed.
type slot struct {
	*Model
	machine string
	program
}

// sh runs a script that knows the slot's paths, and the wanted digest.
func (s slot) sh(ctx context.Context, script string) (string, error) {
	fresh, old := host.Spares(s.name)
	out, err := s.output(ctx, s.machine, nil, "sh", "-ec", `live=$1 new=$2 old=$3 sum=$4; `+script, "sh", host.Bin(s.name), fresh, old, s.sha256)
	return strings.TrimSpace(string(out)), err
}

// look returns the digest of the program in place, or "" if there is none.
func (s slot) look(ctx context.Context) (sha256 string, unfinished bool, err error) {
	out, err := s.sh(ctx, `rm -f "$new"; [ ! -e "$live" ] || sha256sum <"$live"; [ ! -e "$old" ] || echo " unfinished"`)
	return out[:min(len(out), len(s.sha256))], strings.HasSuffix(out, "unfinished"), err
}

// replace swaps the program in one step, and keeps it only if settle passes.
// A process that runs the old one is not disturbed.
func (s slot) replace(ctx context.Context, settle func(context.Context) error) error {
	// An interrupt must not leave an unproven program behind.
	undo := context.WithoutCancel(ctx)
	if err := s.stage(ctx); err != nil {
		_, cleaning := s.sh(undo, `rm -f "$new"`)
		return fmt.Errorf("%w; %s is as it was", errors.Join(err, cleaning), s.name)
	}
	_, err := s.sh(ctx, `[ -e "$old" ] || [ ! -e "$live" ] || ln "$live" "$old"; mv "$new" "$live"; sync "${live%/*}"`)
	if err == nil {
		err = settle(ctx)
	}
	if err == nil {
		_, err = s.sh(undo, `rm -f "$old"; sync "${live%/*}"`)
		return err
	}
	err = fmt.Errorf("the new %s did not come up: %w", s.name, err)
	if failure := s.putBack(undo); failure != nil {
		return fmt.Errorf("%w\nThe old one cannot be put back: %w", err, failure)
	}
	if failure := settle(undo); failure != nil {
		return fmt.Errorf("%w\nThe old one is back in place, but does not come up either: %w", err, failure)
	}
	return fmt.Errorf("%w\nThe old one is back, and runs", err)
}

// stage runs the copy once, since the node's services cannot start without the agent's program.
func (s slot) stage(ctx context.Context) error {
	fresh, _ := host.Spares(s.name)
	if err := s.upload(ctx, s.machine, []file{{s.source, fresh}}); err != nil {
		return err
	}
	_, err := s.sh(ctx, `[ "$(sha256sum <"$new")" = "$sum  -" ] || { echo "it changed while it was copied" >&2; exit 1; }
		sync "$new"; timeout 30 "$new" --help >/dev/null`)
	if err != nil {
		return fmt.Errorf("cannot run %s on machine %s: %w", s.source, s.machine, err)
	}
	return nil
}

func (s slot) putBack(ctx context.Context) error {
	_, err := s.sh(ctx, `[ ! -e "$old" ] || [ "$old" -ef "$live" ] || mv "$old" "$live"; rm -f "$old" "$new"; sync "${live%/*}"`)
	return err
}

// serviceState is systemd's word on a service.
type serviceState struct{ sub, pid, restarts string }

func (s serviceState) running() bool { return s.sub == "running" }

func (m *Model) service(ctx context.Context, machine, name string) (s serviceState, err error) {
	out, err := m.output(ctx, machine, nil, "systemctl", "show", "--property=SubState,MainPID,NRestarts", name)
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

// checkAlive gives errExited for a service that has exited since it was started by hand.
func (m *Model) checkAlive(ctx context.Context, machine, name string) error {
	switch s, err := m.service(ctx, machine, name); {
	case err != nil:
		return err
	case s.sub == "dead":
		// The start is queued, and the count is still that of the last run.
		return fmt.Errorf("%s has not started", name)
	case s.sub == "auto-restart" || s.sub == "failed" || s.restarts != "0":
		return fmt.Errorf("%w: %s", errExited, m.lastWords(ctx, machine, name))
	}
	return nil
}

// lastWords is what a service's program said last, without systemd's own lines.
func (m *Model) lastWords(ctx context.Context, machine, name string) string {
	// The log is an extra; the failure stands without it.
	out, _ := m.output(ctx, machine, nil, "journalctl", "--output=cat", "--lines=200", "--quiet", "_SYSTEMD_UNIT="+name)
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	for i := len(lines) - 1; i >= 0; i-- {
		if strings.HasPrefix(lines[i], "ERROR ") || strings.HasPrefix(lines[i], "panic: ") {
			return strings.TrimPrefix(lines[i], "ERROR ")
		}
	}
	return lines[len(lines)-1]
}
