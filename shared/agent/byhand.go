package agent

import (
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"coven/shared/agent/phase"
	"coven/shared/relation"
)

const (
	flagDryRun = "dry-run"
	allPhases  = "all"
	// byHandTimeout is how long a phase run by hand is retried while it waits.
	byHandTimeout = time.Minute
)

func (p *program) phasesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "phases",
		Short: "List the phases, in the order they run",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
			for _, step := range phase.Flatten(p.role.Phases) {
				name := step.Name
				if _, sub, nested := strings.Cut(name, "/"); nested {
					name = "  /" + sub
				}
				fmt.Fprintf(w, "%s\t%s\n", name, step.Summary)
			}
			return w.Flush()
		},
	}
}

func (p *program) phaseCommand() *cobra.Command {
	group := &cobra.Command{
		Use:     "phase NAME[/SUB]",
		Short:   "Run one phase, or all, while the daemon stands by",
		Example: fmt.Sprintf("  %s phase %s --dry-run", p.unit.Role.Agent(), p.role.Phases[0].Name),
		// Only a name that is no subcommand comes here, and its flags do not matter.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || args[0] == "" {
				return usageError{fmt.Errorf("name a phase; \"%s phases\" lists them", p.unit.Role.Agent())}
			}
			_, err := phase.Select(p.role.Phases, args[0], nil)
			return usageError{err}
		},
	}
	all := phase.Phase{Name: allPhases, Summary: "Run every phase once", Phases: p.role.Phases}
	for _, step := range append([]phase.Phase{all}, phase.Flatten(p.role.Phases)...) {
		cmd := &cobra.Command{Use: step.Name, Short: step.Summary, Args: cobra.NoArgs}
		dryRun := cmd.Flags().Bool(flagDryRun, false, "say what would change, and change nothing")
		for _, s := range phase.Flatten([]phase.Phase{step}) {
			addFlags(cmd, s.Flags...)
		}
		if step.Run == nil {
			addFlags(cmd, flagSkipPhases)
		}
		cmd.RunE = func(cmd *cobra.Command, _ []string) error {
			only, skip := step.Name, p.unit.Settings.SkipPhases
			if step.Name == allPhases {
				only = ""
			}
			// A step that is named explicitly runs even if the daemon skips it.
			if step.Run != nil {
				skip = nil
			}
			steps, err := phase.Select(p.role.Phases, only, skip)
			if err != nil {
				return usageError{err}
			}
			return p.runByHand(cmd, steps, *dryRun)
		}
		group.AddCommand(cmd)
	}
	return group
}

func printChange(cmd *cobra.Command) func(phase, what string) {
	return func(phase, what string) {
		for line := range strings.Lines(what) {
			fmt.Fprintf(cmd.OutOrStdout(), "[%s] %s\n", phase, strings.TrimSpace(line))
		}
	}
}

func (p *program) runByHand(cmd *cobra.Command, steps []phase.Phase, dryRun bool) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*passTimeout)
	defer cancel()
	unlock, err := p.unit.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := p.unit.load(); err != nil {
		return err
	}
	if err := p.unit.checkAddress(); err != nil {
		return err
	}
	say := printChange(cmd)
	var failed []string
	var results phase.Results
	for _, step := range steps {
		status := p.stepByHand(ctx, step, dryRun, &results, say)
		switch {
		case status.State == relation.Active:
		case dryRun && status.State == relation.Waiting:
			// It may be waiting for a change that the dry run did not make.
		default:
			failed = append(failed, step.Name)
		}
		if failed != nil && !dryRun {
			break
		}
	}
	if failed != nil {
		return fmt.Errorf("phase %s did not pass", strings.Join(failed, ", "))
	}
	return nil
}

// stepByHand repeats a step while it waits. Each try is a pass of its own, so results carries
// what the earlier steps found.
func (p *program) stepByHand(ctx context.Context, step phase.Phase, dryRun bool, results *phase.Results, say func(phase, what string)) relation.Status {
	var last relation.Status
	changed := false
	for deadline := time.Now().Add(byHandTimeout); ; time.Sleep(retryFirst) {
		pass := p.unit.NewPass()
		if pacer := p.role.Pacer; pacer != nil {
			if err := pacer.SelectSetup(pass); err != nil {
				say(step.Name, err.Error())
				return relation.Status{State: relation.Error}
			}
		}
		pass.ByHand, pass.DryRun, pass.Results = true, dryRun, *results
		pass.Announce = func(phase, what string) {
			if changed = true; dryRun {
				what = "would " + what
			}
			say(phase, what)
		}
		status := pass.Run(ctx, []phase.Phase{step})
		*results = pass.Results
		if status.State != relation.Active && status != last {
			say(step.Name, string(status.State)+": "+status.Message)
		}
		if last = status; status.State == relation.Waiting && !dryRun && ctx.Err() == nil && time.Now().Before(deadline) {
			continue
		}
		for _, warning := range pass.Record.Conditions.Warnings() {
			say(step.Name, "warning: "+warning.Error())
		}
		if status.State == relation.Active && !changed {
			say(step.Name, "nothing to change")
		}
		return status
	}
}
