package command

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/logs"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/status"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/dump"
	"coven/shared/ledger"
)

func debugLogCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "debug-log",
		Short:   "Show the agents' logs, merged by time",
		Long:    "Show the agents' logs, merged by time. On a terminal it goes on following them.\n\nAll logs are read from the machines' disks, so the Kubernetes API need not be up.",
		Example: "  coven debug-log --replay --no-tail\n  coven debug-log --include worker/0 --service kubelet -n 50\n  coven debug-log --service kube-apiserver --service etcd",
		Args:    needs(0, 0),
	}
	var q logs.Query
	flags := cmd.Flags()
	include := flags.StringArrayP("include", "i", nil, "only this `UNIT`, or this application's units; may be repeated")
	flags.StringArrayVar(&q.Services, "service", nil, "this systemd `SERVICE` or container of kube-system in place of the agent, such as kubelet or etcd; may be repeated")
	flags.IntVarP(&q.Lines, "lines", "n", 50, "how many past lines to show")
	replay := flags.Bool("replay", false, "show all past lines")
	tail := flags.Bool("tail", false, "go on following the logs")
	noTail := flags.Bool("no-tail", false, "stop after the past lines")
	cmd.MarkFlagsMutuallyExclusive("tail", "no-tail")
	completeFlag(cmd, "include", env.completeUnits)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		if q.Follow = *tail || !*noTail && progress.New(cmd.OutOrStdout()).Live(); *replay {
			q.Lines = -1
		}
		wanted := map[string]bool{}
		for _, name := range *include {
			if _, isApp := o.View.Spec.Applications[name]; !isApp {
				g, err := o.Resolve(name)
				if err != nil {
					return err
				}
				name = string(g.Unit)
			}
			wanted[name] = true
		}
		q.Units = o.View.Select(func(g ledger.Grant) bool {
			machine, _ := o.Machine(g.Machine)
			return len(wanted) == 0 && machine.Running || wanted[g.Unit.App()] || wanted[string(g.Unit)]
		})
		return m.Machines.Enter(cmd.Context(), func() error {
			return logs.Read(cmd.Context(), m, q, func(l logs.Line) { fmt.Fprintln(cmd.OutOrStdout(), l) })
		})
	})
	return cmd
}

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

func dumpCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dump",
		Short: "Collect logs and state from every unit, without secrets",
		Long: "Collect journals, container logs, rendered files, the spec, relation data, network\n" +
			"state and Events into a folder, with a summary of what is wrong and one timeline.\n" +
			"It works with the Kubernetes API down. A unit that is out of reach is named in the\n" +
			"summary, and is no failure.",
		Example: "  coven dump\n  coven dump -o incident --workload-logs",
		Args:    needs(0, 0),
	}
	var options dump.Options
	output := cmd.Flags().StringP("output", "o", "", "a new or empty folder (default coven-dump-MODEL-TIME)")
	cmd.Flags().BoolVar(&options.Workloads, catalog.ParamWorkloadLogs, false, "also take the logs of pods outside kube-system, which may hold your own secrets")
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		dir := cmp.Or(*output, "coven-dump-"+m.Name+time.Now().UTC().Format("-20060102-150405"))
		summary, err := logs.Dump(cmd.Context(), m, o, dir, options)
		if fmt.Fprint(cmd.OutOrStdout(), summary); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "\nThe dump is in %s; start with %s and %s.\n", dir, dump.SummaryFile, dump.TimelineFile)
		return nil
	})
	return cmd
}
