package command

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/restore"
	"coven/cli/wait"
	"coven/shared/ledger"
)

func rejoinCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rejoin UNIT...",
		Short: "Bring back units that missed a restore which made new keys",
		Long: `Bring back units that missed a restore which made new keys. That is a restore of data
from before a rotation, with every master lost that held the rotated keys. Such a unit
trusts none of the new masters, so this tells it of them as root on its machine.`,
		Example:           "  coven rejoin worker/1",
		Args:              needs(1, -1),
		ValidArgsFunction: env.completeUnits,
	}
	waits := addWaitFlags(cmd)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, names []string) error {
		var units []ledger.Unit
		for _, name := range names {
			g, err := o.Resolve(name)
			if err == nil {
				err = m.Machines.Enter(cmd.Context(), func() error { return restore.Rejoin(cmd.Context(), m, g) })
			}
			if err != nil {
				return err
			}
			units = append(units, g.Unit)
		}
		if err := env.await(cmd.Context(), m, waits, wait.Goal{Units: func(g ledger.Grant) bool { return slices.Contains(units, g.Unit) }}); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Rejoined", list(units))
		return nil
	})
	return cmd
}
