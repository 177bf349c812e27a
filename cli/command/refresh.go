package command

import (
	"time"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/shared/relation"
)

func (c *cli) refresh() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "refresh [UNIT]...",
		Short: "Replace the agents with those beside coven, and restart nothing else",
		Long: `Replace the agents with those beside coven, and restart nothing else.

Units go one at a time, masters first; those that have the program already are
passed over. An agent that does not come back gets its old program again, and
the command stops. Run it again for units that were out of reach.

With Ceph, a volume driver that differs is replaced too. That restarts the
driver's services, and leaves volumes mounted.`,
		Example:           "  coven refresh\n  coven refresh worker/0",
		ValidArgsFunction: c.completeUnits,
		RunE: c.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
			var units []relation.Unit
			for _, name := range args {
				g, err := o.Resolve(name)
				if err != nil {
					return err
				}
				units = append(units, g.Unit)
			}
			return m.Refresh(cmd.Context(), units, timeout, c.board)
		}),
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long each unit has to come back")
	return cmd
}
