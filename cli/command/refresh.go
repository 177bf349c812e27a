package command

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/proposal"
	"coven/cli/refresh"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/shared/suggest"
	"coven/templates"
)

func refreshCommand(env *environment) *cobra.Command {
	var options refresh.Options
	cmd := &cobra.Command{
		Use:   "refresh [UNIT]...",
		Short: "Replace the agents with those beside coven, and restart nothing else",
		Long: `Replace the agents with those beside coven, and restart nothing else.

Units go one at a time, masters first; those that have the program already are
passed over. An agent that does not come back gets its old program again, and
the command stops. Run it again for units that were out of reach.

If nodes will begin to enforce NetworkPolicies, it first names the policies.

With Ceph, a volume driver that differs is replaced too. That restarts the
driver's services, and leaves volumes mounted.

It ends with the plan for any new default that would restart something.
"coven apply-defaults" applies those.`,
		Example:           "  coven refresh\n  coven refresh worker/0",
		ValidArgsFunction: env.completeUnits,
		RunE: env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
			var units []ledger.Unit
			for _, name := range args {
				g, err := o.Resolve(name)
				if err != nil {
					return err
				}
				units = append(units, g.Unit)
			}
			if err := refresh.Run(cmd.Context(), m, units, options, env.board); err != nil || units != nil {
				return err
			}
			offerDefaults(env, cmd, m)
			return nil
		}),
	}
	cmd.Flags().DurationVar(&options.Timeout, "timeout", 2*time.Minute, "how long each unit has to come back")
	cmd.Flags().BoolVar(&options.Force, "force", false, "keep a new agent that runs, even if it reports a fault that the old one did not")
	return cmd
}

const applyDefaultsName = "apply-defaults"

// newDefaults is the proposal that gives a model today's defaults, and what that changes.
// It leaves off the add-ons that the model's payload lacks, and says so.
func newDefaults(env *environment, m *model.Model, l ledger.Ledger) (ledger.Proposal, []spec.Change) {
	s := l.Spec.WithNewDefaults()
	if p, found := m.FindPayload(); found {
		for _, a := range templates.Addons {
			if s.Addons().TurnedOn(a) && !l.Spec.Addons().TurnedOn(a) && !p.Serves(a) {
				s.Master().Options[a.TurnedOnBy()] = l.Spec.Complete().Master().Options[a.TurnedOnBy()]
				env.board.Note(fmt.Sprintf("New models run %s, which this model's payload lacks. It becomes a default after: %s",
					a.Name, suggest.Command(m.Name, `upgrade --payload "$(coven payload build)"`)))
			}
		}
	}
	return ledger.Proposal{Base: s.Revision, Edit: &ledger.Edit{Applications: s.Applications, Relations: s.Relations}}, s.Diff(l.Spec)
}

// offerDefaults ends a refresh. That has succeeded, so a plan that is missing is only a warning.
func offerDefaults(env *environment, cmd *cobra.Command, m *model.Model) {
	_, err := m.Observe(cmd.Context())
	p, changes := newDefaults(env, m, m.Ledger())
	if len(changes) == 0 {
		return
	}
	var preview proposal.Preview
	if err == nil {
		// The masters may still be converting what the older Coven stored, which makes a revision.
		p.Base = 0
		preview, err = proposal.Rehearse(cmd.Context(), m, p)
	}
	if err != nil {
		for _, change := range changes {
			preview.Steps = append(preview.Steps, change.String())
		}
		env.board.Note("WARNING " + err.Error())
	}
	out := cmd.OutOrStdout()
	if err := showPreview(out, "New models get safer defaults. They take a rollout, so this model is still without them:", preview); err != nil {
		fmt.Fprintln(out, "WARNING", err)
	}
	fmt.Fprintln(out, "To apply them, run:", suggest.Command(m.Name, applyDefaultsName))
}

func applyDefaultsCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   applyDefaultsName,
		Short: "Give a model that an older Coven made the defaults of this one",
		Long: `Give a model that an older Coven made the defaults of this one.

It changes each option that still has the value which the older Coven ran with, in one
ordinary rollout. "coven rollback" takes that back. Run "coven refresh" first.`,
		Example: "  coven apply-defaults --dry-run\n  coven apply-defaults",
		Args:    needs(0, 0),
	}
	change := addChangeFlags(cmd)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		p, changes := newDefaults(env, m, o.View.Ledger)
		if len(changes) == 0 {
			env.board.Note("Model " + m.Name + " has this Coven's defaults already.")
			return nil
		}
		return apply(env, cmd, m, o, p, change)
	})
	return cmd
}
