package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/proposal"
	"coven/shared/ledger"
	"coven/shared/suggest"
)

const applyDefaultsName = "apply-defaults"

// newDefaults is the proposal that gives a model today's defaults, and whether that changes anything.
func newDefaults(l ledger.Ledger) (p ledger.Proposal, changes bool) {
	s := l.Spec.WithNewDefaults()
	return ledger.Proposal{Base: s.Revision, Edit: &ledger.Edit{Applications: s.Applications, Relations: s.Relations}}, len(s.Diff(l.Spec)) > 0
}

// offerDefaults ends a refresh. That has succeeded, so a plan that is missing is only a warning.
func offerDefaults(env *environment, cmd *cobra.Command, m *model.Model) {
	_, err := m.Observe(cmd.Context())
	p, changes := newDefaults(m.Ledger())
	if !changes {
		return
	}
	var preview proposal.Preview
	if err == nil {
		// The masters may still be converting what the older Coven stored, which makes a revision.
		p.Base = 0
		preview, err = proposal.Rehearse(cmd.Context(), m, p)
	}
	if err != nil {
		for _, change := range m.Ledger().Spec.WithNewDefaults().Diff(m.Ledger().Spec) {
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
		p, changes := newDefaults(o.View.Ledger)
		if !changes {
			env.board.Note("Model " + m.Name + " has this Coven's defaults already.")
			return nil
		}
		return apply(env, cmd, m, o, p, change)
	})
	return cmd
}
