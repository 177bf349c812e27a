package command

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/logs"
	"coven/cli/model"
	"coven/cli/status"
	"coven/shared/agent/api"
)

func showStatusLogCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show-status-log UNIT",
		Short: "Show a unit's past statuses",
		Long: `Show a unit's past statuses, oldest first. Each unit keeps its last 200 on its own disk.
Of many in a row with one state and phase, it keeps the first four and the newest.`,
		Example:           "  coven show-status-log worker/0\n  coven show-status-log master/leader --days 2 --format json",
		Args:              needs(1, 1),
		ValidArgsFunction: env.completeUnits,
	}
	format, flags := addFormat(cmd, formatTabular), cmd.Flags()
	count := flags.IntP("lines", "n", 20, "how many of the last statuses to show")
	days := flags.Int("days", 0, "show those of so many past days instead")
	date := flags.String("from-date", "", "show those since this `DATE` instead, written as YYYY-MM-DD")
	utc := flags.Bool("utc", false, "show times in UTC")
	cmd.MarkFlagsMutuallyExclusive("lines", "days", "from-date")
	var from time.Time
	zone := time.Local
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if *utc {
			zone = time.UTC
		}
		switch {
		case *count < 1 || flags.Changed("days") && *days < 1:
			return usagef("give a number above zero for -n or --days")
		case flags.Changed("days"):
			from = time.Now().AddDate(0, 0, -*days)
		case flags.Changed("from-date"):
			if from, err = time.ParseInLocation(time.DateOnly, *date, zone); err != nil {
				return usageError{fmt.Errorf("%q is not a date; write YYYY-MM-DD", *date)}
			}
		}
		return nil
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		g, err := o.Resolve(args[0])
		if err != nil {
			return err
		}
		past, err := logs.PastStatuses(cmd.Context(), m, g)
		if err != nil {
			return err
		}
		if from.IsZero() {
			past = past[max(0, len(past)-*count):]
		}
		log := status.NewLog(slices.DeleteFunc(past, func(p api.PastStatus) bool { return p.Time.Before(from) }), zone)
		if format.structured() {
			return write(cmd.OutOrStdout(), format, log)
		}
		return log.Tabular(cmd.OutOrStdout())
	})
	return cmd
}
