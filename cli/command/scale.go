package command

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/shared/relation"
	"coven/shared/spec"
)

func (c *cli) addUnit() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "add-unit APP",
		Short:             "Add workers, masters or e2e units",
		Example:           "  coven add-unit worker -n 2\n  coven add-unit master -n 2\n  coven add-unit e2e --to worker/0\n  coven add-unit worker --to ssh:admin@10.0.0.7",
		Args:              needs(1, 1),
		ValidArgsFunction: c.completeApps,
	}
	n := cmd.Flags().IntP("num-units", "n", 1, "how many units to add")
	to := cmd.Flags().StringSlice("to", nil, "where the units go, in order: new, a machine's number, a unit whose machine to share, ssh:[USER@]HOST[:PORT] or provider:NAME")
	source := addSource(cmd, "a `FILE` of hosts for the units; without -n, each that is free gets one")
	completeFlag(cmd, "to", c.completeUnits)
	patience := addPatience(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *n < 1 || *n > spec.MaxUnits {
			return usagef("-n is %d; give a number from 1 to %d", *n, spec.MaxUnits)
		}
		if len(*to) > *n {
			return usagef("--to names %d places for %d units; raise -n", len(*to), *n)
		}
		return nil
	}
	cmd.RunE = c.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, args []string) error {
		from, err := source.read(c.home)
		if err != nil {
			return err
		}
		a := model.Addition{App: args[0], Units: *n, To: *to, Source: from}
		if from.Hosts != nil && !cmd.Flags().Changed("num-units") && len(*to) == 0 {
			a.Units = 0
		}
		added, missed := m.AddUnits(cmd.Context(), a, c.board)
		if _, partial := errors.AsType[model.PartialError](missed); missed != nil && !partial || len(added) == 0 {
			return missed
		}
		goal := model.Goal{Units: func(g relation.Grant) bool { return slices.Contains(added, g.Unit) }}
		if err := c.await(cmd.Context(), m, patience, goal); err != nil {
			return errors.Join(err, missed)
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Added", list(added))
		return missed
	})
	return cmd
}

func list(units []relation.Unit) string {
	names := make([]string, len(units))
	for i, u := range units {
		names[i] = string(u)
	}
	return strings.Join(names, ", ")
}

func (c *cli) removeUnit() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove-unit UNIT...",
		Short: "Drain units and take them out of the cluster",
		Long: `Drain units within disruption budgets, remove their etcd members and Nodes, revoke
their credentials and delete their machines. A host of yours, or a machine that
holds another unit, is cleaned instead. A removal that would cost etcd its quorum
is refused, and one that has begun cannot be called off.`,
		Example:           "  coven remove-unit worker/2\n  coven remove-unit master/1 --force --no-prompt",
		Args:              needs(1, -1),
		ValidArgsFunction: c.completeUnits,
	}
	var r model.Removal
	cmd.Flags().BoolVar(&r.Force, "force", false, "skip the drain, for a machine that is dead")
	cmd.Flags().BoolVar(&r.KeepMachines, "keep-machine", false, "clean an emptied machine, and from now on keep it, for add-unit --to")
	noPrompt, patience := addNoPrompt(cmd), addPatience(cmd)
	cmd.RunE = c.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		var units []relation.Unit
		for _, name := range args {
			g, err := o.Resolve(name)
			// Its machine may still be there to clean, or to keep.
			if i := slices.IndexFunc(o.Revoked, func(r relation.Revocation) bool { return string(r.Unit) == name }); i >= 0 {
				c.board.Note(name + " has left the cluster already")
				g.Unit, g.Machine = o.Revoked[i].Unit, o.Revoked[i].Machine
			} else if err != nil {
				return err
			}
			if !slices.Contains(units, g.Unit) {
				r.Units, units = append(r.Units, g), append(units, g.Unit)
			}
		}
		if !*noPrompt {
			if err := confirm(cmd, fmt.Sprintf("This removes %s from model %s, with all data on the machine. Continue [y/N]? ", list(units), m.Name), "y", "yes"); err != nil {
				return err
			}
		}
		return m.Enter(cmd.Context(), func() error {
			if err := m.StartRemoval(cmd.Context(), r, c.board); err != nil || patience.noWait {
				return err
			}
			if err := m.AwaitRemoval(cmd.Context(), r.Units, patience.timeout, c.board); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Removed", list(units))
			return nil
		})
	})
	return cmd
}
