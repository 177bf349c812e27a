package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"coven/cli/access"
	"coven/cli/model"
	"coven/cli/provider"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/ledger"
)

// execTargets is the flags that say where a command runs.
type execTargets struct {
	units, apps, machines []string
	all                   bool
}

// execTarget is a machine, with each name under which the operator asked for it.
type execTarget struct {
	machine string
	names   []string
}

// resolve has each machine once, in the order in which they were named. It refuses all for one wrong name.
func (t execTargets) resolve(o model.Observation) (targets []execTarget, err error) {
	add := func(machine, name string) {
		if i := slices.IndexFunc(targets, func(t execTarget) bool { return t.machine == machine }); i < 0 {
			targets = append(targets, execTarget{machine, []string{name}})
		} else if !slices.Contains(targets[i].names, name) {
			targets[i].names = append(targets[i].names, name)
		}
	}
	for _, name := range slices.Concat(t.units, t.machines) {
		machine, err := o.ResolveMachine(name)
		if _, isApp := o.View.Spec.Applications[name]; isApp && err != nil {
			return nil, usagef("%s is an application; write --application %[1]s", name)
		} else if err != nil {
			return nil, err
		}
		if g, err := o.Resolve(name); err == nil {
			name = string(g.Unit)
		}
		add(machine, name)
	}
	for _, app := range t.apps {
		if _, err := o.View.Application(app); err != nil {
			return nil, err
		}
		units := o.View.Select(func(g ledger.Grant) bool { return g.Unit.App() == app })
		if len(units) == 0 {
			return nil, fmt.Errorf("application %s has no units", app)
		}
		for _, g := range units {
			add(g.Machine, string(g.Unit))
		}
	}
	if t.all {
		for _, machine := range o.Machines {
			add(machine.ID, machine.ID)
		}
		// A unit whose machine this folder does not know must fail, and not be passed over.
		for _, g := range o.View.Grants {
			add(g.Machine, g.Machine)
		}
	}
	return targets, nil
}

func execCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec --unit UNIT -- COMMAND [ARG]...",
		Short: "Run a command as root on the machines of units",
		Long: `Run a command as root, once on each machine that is named. As in Juju, a single
argument is a line for bash; no shell sees several. The agent and the payload's
programs are on the PATH.

On one machine the output comes as it is printed, and the exit status is the
command's. Several machines run side by side, and each gets all of the input. Their
output comes at the end, under their names, and the exit status is 1 if any failed.`,
		Example: "  coven exec --unit master/0 -- master-agent phases\n  coven exec -u worker/0,worker/1 'ip route | grep 167'\n" +
			"  coven exec --application worker --format json -- uptime\n  coven exec --all -- df -h /var",
	}
	var where execTargets
	flags := cmd.Flags()
	flags.StringSliceVarP(&where.units, "unit", "u", nil, "the `UNITS` to run it on, with commas between them; may be repeated")
	flags.StringSliceVarP(&where.apps, "application", "a", nil, "every unit of these `APPS`")
	flags.StringSliceVar(&where.machines, "machine", nil, "the machines of these `NUMBERS`")
	flags.BoolVar(&where.all, "all", false, "every machine of the model")
	wait := flags.Duration("wait", 0, "give up after this time (default: no limit)")
	format := addFormat(cmd, formatPlain)
	flags.SetInterspersed(false)
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "app" {
			name = "application"
		}
		return pflag.NormalizedName(name)
	})
	completeFlag(cmd, "unit", env.completeUnits)
	completeFlag(cmd, "application", env.completeApps)
	cmd.Args = cobra.MatchAll(needs(1, -1), func(*cobra.Command, []string) error {
		switch named := len(where.units)+len(where.apps)+len(where.machines) > 0; {
		case named && where.all:
			return errors.New("--all takes in every machine; leave out either it or the other targets")
		case !named && !where.all:
			return errors.New("say where to run it, with --unit, --application, --machine or --all, before the command")
		}
		return nil
	})
	cmd.RunE = env.inMachines(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		targets, err := where.resolve(o)
		if err != nil {
			return err
		}
		if len(args) == 1 {
			args = shellLine(args[0])
		}
		args = append([]string{"env", "PATH=" + host.SearchPath}, args...)
		ctx, cancel := limit(cmd.Context(), *wait)
		defer cancel()
		if len(targets) == 1 && !format.structured() {
			return explainTimeout(m.Machines.Exec(ctx, targets[0].machine, withStreams(cmd, args)))
		}
		ids := make([]string, len(targets))
		for i, t := range targets {
			ids[i] = t.machine
		}
		return showOutcomes(cmd, format, targets, access.RunOnEach(ctx, m.Machines, ids, args, cmd.InOrStdin()))
	})
	return cmd
}

// shellLine has bash run a line. Without --norc it would read .bashrc when sshd has started it.
func shellLine(line string) []string { return []string{"bash", "--norc", "-c", "--", line} }

func withStreams(cmd *cobra.Command, args []string) provider.Command {
	return provider.Command{Args: args, Stdin: cmd.InOrStdin(), Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}
}

func explainTimeout(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("timed out waiting for the command, which may still run; raise --wait")
	}
	return err
}

func showOutcomes(cmd *cobra.Command, f *format, targets []execTarget, outcomes []access.Outcome) error {
	tasks := map[string]task{}
	var failures []error
	for i, o := range outcomes {
		names := strings.Join(targets[i].names, ", ")
		if o.Err = explainTimeout(o.Err); o.Err != nil {
			failures = append(failures, fmt.Errorf("the command failed on %s: %w", names, o.Err))
		}
		if !f.structured() {
			fmt.Fprintf(cmd.OutOrStdout(), "%s:\n%s", names, endLine(o.Stdout))
			fmt.Fprint(cmd.ErrOrStderr(), endLine(o.Stderr))
			fmt.Fprintln(cmd.OutOrStdout())
		}
		for _, name := range targets[i].names {
			tasks[name] = execTask(strconv.Itoa(i+1), name, o)
		}
	}
	if f.structured() {
		failures = append(failures, write(cmd.OutOrStdout(), f, tasks))
	}
	return errors.Join(failures...)
}

func endLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}

// execTask describes an outcome as Juju does: a command that ran has completed, whatever its exit status.
func execTask(id, target string, o access.Outcome) task {
	t := task{ID: id, Status: "completed", Results: results{values: api.Results{"stdout": o.Stdout, "stderr": o.Stderr}}}
	if strings.Contains(target, "/") {
		t.Unit = ledger.Unit(target)
	} else {
		t.Machine = target
	}
	t.Timing.Started, t.Timing.Completed = o.Started.UTC().Truncate(time.Second), o.Ended.UTC().Truncate(time.Second)
	t.Timing.Enqueued = t.Timing.Started
	if exit, ran := errors.AsType[*provider.ExitError](o.Err); ran {
		t.Results.code = exit.Code
	} else if o.Err != nil {
		t.lose(o.Err)
	}
	return t
}
