package command

import (
	"time"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/refresh"
	"coven/shared/ledger"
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
