package command

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/proposal"
	"coven/cli/scale"
	"coven/cli/wait"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// removal is a command that takes units away, with the flags that all such have.
type removal struct {
	scale.Removal
	consent consent
	dryRun  *bool
}

func addRemoval(cmd *cobra.Command) *removal {
	r := &removal{consent: addConsent(cmd)}
	cmd.Flags().BoolVar(&r.Force, "force", false, "skip the drain, for a machine that is dead")
	cmd.Flags().BoolVar(&r.KeepMachines, "keep-machine", false, "clean an emptied machine, and from now on keep it, for add-unit --to")
	r.dryRun = cmd.Flags().Bool("dry-run", false, "change nothing: show the pods and the data that would be lost")
	return r
}

// agree names what is lost, with steps of the caller's own, and reports whether to go on.
func (r *removal) agree(cmd *cobra.Command, m *model.Model, o model.Observation, steps ...string) (bool, error) {
	if err := r.Check(o); err != nil {
		return false, err
	}
	q := api.LossQuery{Proposal: r.Proposal()}
	if len(r.Units) > 0 {
		steps = append(steps, fmt.Sprintf("remove %s, with all data on the machine", list(q.Depart.Units)))
	}
	if !*r.dryRun {
		err := r.consent.ask(m, q, steps...)
		return err == nil, err
	}
	losses, err := proposal.Losses(cmd.Context(), m, q)
	if err == nil {
		showSection(cmd.OutOrStdout(), "Nothing was changed. The command would:", append(steps, losses...))
	}
	return false, err
}

func removeUnits(env *environment, cmd *cobra.Command, m *model.Model, r scale.Removal, waits *waitFlags) error {
	return m.Machines.Enter(cmd.Context(), func() error {
		if err := scale.StartRemoval(cmd.Context(), m, r, env.board); err != nil || waits.noWait {
			return err
		}
		if err := scale.AwaitRemoval(cmd.Context(), m, r.Units, waits.timeout, env.board); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Removed", list(r.Proposal().Depart.Units))
		return nil
	})
}

func removeUnitCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove-unit UNIT...",
		Short: "Drain units and take them out of the cluster",
		Long: `Drain units within disruption budgets, remove their etcd members and Nodes, revoke
their credentials and delete their machines. A host of yours, or a machine that
holds another unit, is cleaned instead. A removal that would cost etcd its quorum
is refused.

The command first names the pods that have no controller and the local data, and
asks. While a node is still being drained, --cancel calls its removal off.`,
		Example:           "  coven remove-unit worker/2 --dry-run\n  coven remove-unit worker/2\n  coven remove-unit worker/2 --cancel\n  coven remove-unit master/1 --force --no-prompt",
		Args:              needs(1, -1),
		ValidArgsFunction: env.completeUnits,
	}
	r, waits := addRemoval(cmd), addWaitFlags(cmd)
	cancel := cmd.Flags().Bool("cancel", false, "call off a removal that is still draining, and open the node again")
	for _, other := range []string{"force", "keep-machine", "dry-run"} {
		cmd.MarkFlagsMutuallyExclusive("cancel", other)
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) (err error) {
		if r.Units, err = unitsToRemove(env, o, args); err != nil {
			return err
		}
		if *cancel {
			return cancelRemoval(env, cmd, m, r.Proposal().Depart.Units, waits)
		}
		if agreed, err := r.agree(cmd, m, o); !agreed {
			return err
		}
		return removeUnits(env, cmd, m, r.Removal, waits)
	})
	return cmd
}

func unitsToRemove(env *environment, o model.Observation, names []string) (units []ledger.Grant, err error) {
	for _, name := range names {
		g, err := o.Resolve(name)
		// Its machine may still be there to clean, or to keep.
		if i := slices.IndexFunc(o.View.Revoked, func(r ledger.Revocation) bool { return string(r.Unit) == name }); i >= 0 {
			env.board.Note(name + " has left the cluster already")
			g.Unit, g.Machine = o.View.Revoked[i].Unit, o.View.Revoked[i].Machine
		} else if err != nil {
			return nil, err
		}
		if !slices.Contains(units, g) {
			units = append(units, g)
		}
	}
	return units, nil
}

func cancelRemoval(env *environment, cmd *cobra.Command, m *model.Model, units []ledger.Unit, waits *waitFlags) error {
	if err := scale.CancelRemoval(cmd.Context(), m, units, env.board); err != nil {
		return err
	}
	goal := wait.Goal{Units: func(g ledger.Grant) bool { return slices.Contains(units, g.Unit) }}
	if err := env.await(cmd.Context(), m, waits, goal); err != nil {
		return err
	}
	fmt.Fprintln(cmd.OutOrStdout(), "Kept", list(units))
	return nil
}

func removeApplicationCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove-application APP...",
		Short: "Remove applications, with their units and relations",
		Long: `Remove applications: first their units, as remove-unit does, and then their options
and relations. If the command is interrupted, run it again. The masters cannot be
removed; see destroy-model.`,
		Example:           "  coven remove-application gpu --dry-run\n  coven remove-application gpu",
		Args:              needs(1, -1),
		ValidArgsFunction: env.completeApps,
	}
	r, waits := addRemoval(cmd), addTimeout(cmd, usualTimeout)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, names []string) error {
		names = slices.Compact(slices.Sorted(slices.Values(names)))
		var steps []string
		for _, name := range names {
			app, err := o.View.Application(name)
			if err != nil {
				return err
			}
			if app.Role == catalog.Master {
				return fmt.Errorf("cannot remove %s: it runs the control plane; to remove the whole cluster, run: coven destroy-model %s", name, m.Name)
			}
			steps = append(steps, "remove application "+name+", with its options and relations")
		}
		r.Units = o.View.Select(func(g ledger.Grant) bool { return slices.Contains(names, g.Unit.App()) })
		if agreed, err := r.agree(cmd, m, o, steps...); !agreed {
			return err
		}
		if len(r.Units) > 0 {
			if err := removeUnits(env, cmd, m, r.Removal, waits); err != nil {
				return err
			}
		}
		for _, name := range names {
			if err := scale.RemoveApplication(cmd.Context(), m, name); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Removed application", name)
		}
		return nil
	})
	return cmd
}
