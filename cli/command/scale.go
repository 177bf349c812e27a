package command

import (
	"strings"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/scale"
	"coven/shared/ledger"
	"coven/shared/spec"
)

func addUnitCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "add-unit APP",
		Short:             "Add workers, masters or e2e units",
		Example:           "  coven add-unit worker -n 2\n  coven add-unit master -n 2\n  coven add-unit e2e --to worker/0\n  coven add-unit worker --to ssh:admin@10.0.0.7",
		Args:              needs(1, 1),
		ValidArgsFunction: env.completeApps,
	}
	n := cmd.Flags().IntP("num-units", "n", 1, "how many units to add")
	to := cmd.Flags().StringSlice("to", nil, "where the units go, in order: new, a machine's number, a unit whose machine to share, ssh:[USER@]HOST[:PORT] or provider:NAME")
	source := addSource(cmd, "a `FILE` of hosts for the units; without -n, each that is free gets one")
	completeFlag(cmd, "to", env.completeUnits)
	waits := addWaitFlags(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *n < 1 || *n > spec.MaxUnits {
			return usagef("-n is %d; give a number from 1 to %d", *n, spec.MaxUnits)
		}
		if len(*to) > *n {
			return usagef("--to names %d places for %d units; raise -n", len(*to), *n)
		}
		return nil
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, args []string) error {
		from, err := source.read(env.home)
		if err != nil {
			return err
		}
		a := scale.Addition{App: args[0], Units: *n, To: *to, Source: from}
		if from.Hosts != nil && !cmd.Flags().Changed("num-units") && len(*to) == 0 {
			a.Units = 0
		}
		return addUnits(env, cmd, m, a, waits)
	})
	return cmd
}

func list(units []ledger.Unit) string {
	names := make([]string, len(units))
	for i, u := range units {
		names[i] = string(u)
	}
	return strings.Join(names, ", ")
}
