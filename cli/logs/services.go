package logs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"coven/cli/podlog"
	"coven/cli/provider"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/suggest"
)

// services lists what has a log on one machine.
type services struct {
	// units are systemd's, with their suffixes.
	units      []string
	containers []string
}

// pick returns those that a name or a pattern of the operator's stands for. A
// container wins over a systemd unit of its name, since it is the cluster's own.
func (s services) pick(name string) (picked services) {
	matches := func(candidate string) bool {
		// A malformed pattern matches nothing.
		ok, _ := path.Match(name, candidate)
		return ok || name == candidate
	}
	for _, container := range s.containers {
		if matches(container) {
			picked.containers = append(picked.containers, container)
		}
	}
	for _, unit := range s.units {
		if short := strings.TrimSuffix(unit, ".service"); matches(unit) || matches(short) && !slices.Contains(s.containers, short) {
			picked.units = append(picked.units, unit)
		}
	}
	return picked
}

func (s services) names() []string {
	names := slices.Clone(s.containers)
	for _, unit := range s.units {
		if name, ok := strings.CutSuffix(unit, ".service"); ok {
			names = append(names, name)
		}
	}
	return names
}

// commandsOn returns a function that runs a program on a machine, and returns its output.
func commandsOn(machines provider.Executor, id string) podlog.Run {
	return func(ctx context.Context, args ...string) (string, error) {
		var stdout, stderr strings.Builder
		err := machines.Exec(ctx, id, provider.Command{Args: args, Stdout: &stdout, Stderr: &stderr})
		if err != nil && stderr.Len() > 0 {
			err = fmt.Errorf("%w: %s", err, host.LastLines(stderr.String(), 2))
		}
		return stdout.String(), err
	}
}

// listServices returns the systemd units that are loaded or have ever logged, and the containers that have a log.
func listServices(ctx context.Context, run podlog.Run) (s services, err error) {
	for _, args := range [][]string{{"journalctl", "--field=_SYSTEMD_UNIT"}, {"systemctl", "list-units", "--all", "--state=loaded", "--plain", "--full", "--no-legend"}} {
		out, err := run(ctx, args...)
		if err != nil {
			return s, err
		}
		for line := range strings.Lines(out) {
			name, _, _ := strings.Cut(strings.TrimSpace(line), " ")
			s.units = append(s.units, name)
		}
	}
	s.containers, err = podlog.Containers(ctx, run)
	return s, err
}

// logSources finds the logs that a query asks for. It returns none if no machine
// has one of the services. Otherwise the error names the machines that could not be asked.
func logSources(ctx context.Context, machines provider.Executor, q Query) (sources []logSource, err error) {
	if q.Services == nil {
		for _, g := range q.Units {
			sources = append(sources, &journalLog{machines: machines, unit: g, services: []string{g.Role.Service()}})
		}
		return sources, nil
	}
	units := onePerMachine(q.Units)
	found := make([]services, len(units))
	errs := provider.Each(transfer.AtOnce, units, func(i int, g ledger.Grant) (err error) {
		if found[i], err = listServices(ctx, commandsOn(machines, g.Machine)); err != nil {
			return fmt.Errorf("cannot read the log of %s: %w", g.Unit, err)
		}
		return nil
	})
	if len(errs) > 0 && !slices.Contains(errs, nil) {
		return nil, errors.Join(errs...)
	}
	if err := checkServices(q.Services, found); err != nil {
		return nil, errors.Join(append(errs, err)...)
	}
	for i, g := range units {
		var wanted services
		for _, name := range q.Services {
			picked := found[i].pick(name)
			wanted.units, wanted.containers = append(wanted.units, picked.units...), append(wanted.containers, picked.containers...)
		}
		if wanted.units != nil {
			sources = append(sources, redactedLog{&journalLog{machines: machines, unit: g, services: wanted.units}, machines, g})
		}
		if wanted.containers != nil {
			reader := &podlog.Reader{Run: commandsOn(machines, g.Machine), Containers: wanted.containers}
			sources = append(sources, redactedLog{containerLog{g.Unit, reader}, machines, g})
		}
	}
	return sources, errors.Join(errs...)
}

// onePerMachine keeps a service's lines from showing once for each unit of its machine. They go under the node's name.
func onePerMachine(units []ledger.Grant) (kept []ledger.Grant) {
	for _, g := range units {
		if i := slices.IndexFunc(kept, func(k ledger.Grant) bool { return k.Machine == g.Machine }); i < 0 {
			kept = append(kept, g)
		} else if g.Role.IsNode() {
			kept[i] = g
		}
	}
	return kept
}

// checkServices refuses a name that none of the machines knows.
func checkServices(names []string, machines []services) error {
	if len(machines) == 0 {
		return errors.New("no machine is running, so there is no log to read")
	}
	var all services
	for _, s := range machines {
		all.units, all.containers = append(all.units, s.units...), append(all.containers, s.containers...)
	}
	for _, name := range names {
		if picked := all.pick(name); picked.units != nil || picked.containers != nil {
			continue
		}
		// A machine has too many systemd units to list them all.
		hint := suggest.Hint(name, all.names())
		if _, near := suggest.Nearest(name, all.names()); !near {
			hint = "name a systemd unit, such as kubelet, or a container of kube-system: " + suggest.Hint(name, all.containers)
		}
		return fmt.Errorf("no machine that was asked has a service %q; %s", name, hint)
	}
	return nil
}

// containerLog is what some containers of kube-system wrote on a unit's machine.
type containerLog struct {
	unit   ledger.Unit
	reader *podlog.Reader
}

func (c containerLog) past(ctx context.Context, lines int, take func(Line)) error {
	return c.explain(c.reader.Past(ctx, lines, c.label(take)))
}

func (c containerLog) follow(ctx context.Context, take func(Line)) error {
	return c.explain(c.reader.Follow(ctx, c.label(take)))
}

func (c containerLog) label(take func(Line)) func(podlog.Line) {
	return func(l podlog.Line) { take(Line{c.unit, l.Time.Local(), l.Text}) }
}

func (c containerLog) explain(err error) error {
	if err != nil {
		return fmt.Errorf("cannot read the container logs of %s: %w", c.unit, err)
	}
	return nil
}

// redactedLog is the log of a program that is not Coven's, and so may print a secret
// option as it fails. Only the machine knows the secrets, so its agent's program takes them out.
type redactedLog struct {
	source   logSource
	machines provider.Executor
	unit     ledger.Grant
}

func (r redactedLog) past(ctx context.Context, lines int, take func(Line)) error {
	return r.filter(ctx, take, func(ctx context.Context, put func(Line)) error { return r.source.past(ctx, lines, put) })
}

func (r redactedLog) follow(ctx context.Context, take func(Line)) error {
	return r.filter(ctx, take, r.source.follow)
}

func (r redactedLog) filter(ctx context.Context, take func(Line), read func(context.Context, func(Line)) error) error {
	rawOut, rawIn := io.Pipe()
	cleanOut, cleanIn := io.Pipe()
	steps, ctx := errgroup.WithContext(ctx)
	var readErr error
	steps.Go(func() error {
		defer rawIn.Close()
		entries := json.NewEncoder(rawIn)
		// A write fails only once the agent's program has, which its own step reports.
		readErr = read(ctx, func(l Line) { _ = entries.Encode(api.LogEntry{Time: l.Time, Text: l.Message}) })
		return nil
	})
	steps.Go(func() error {
		defer cleanIn.Close()
		defer rawOut.Close()
		var stderr strings.Builder
		args := []string{host.Bin(r.unit.Role.Agent()), api.RedactCommand}
		if err := r.machines.Exec(ctx, r.unit.Machine, provider.Command{Args: args, Stdin: rawOut, Stdout: cleanIn, Stderr: &stderr}); err != nil {
			return fmt.Errorf("cannot take the secrets out of the log of %s: %w %s; if its agent is older than this command, refresh it", r.unit.Unit, err, host.LastLines(stderr.String(), 1))
		}
		return nil
	})
	var decodeErr error
	for entries := json.NewDecoder(cleanOut); decodeErr == nil; {
		var e api.LogEntry
		if decodeErr = entries.Decode(&e); decodeErr == nil {
			take(Line{r.unit.Unit, e.Time.Local(), e.Text})
		}
	}
	if errors.Is(decodeErr, io.EOF) {
		decodeErr = nil
	}
	_ = cleanOut.Close() // Closing a pipe cannot fail.
	if err := steps.Wait(); err != nil {
		return err
	}
	return errors.Join(readErr, decodeErr)
}
