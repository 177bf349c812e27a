package command

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/logs"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/status"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

// interval tells a time such as 5s from a name: an application's starts with a letter, and a machine's has none.
var interval = regexp.MustCompile(`^[\d.]+\pL`)

func statusCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status [APP|UNIT|MACHINE]...",
		Short:             "Show the model's applications, units and machines",
		Long:              "Show the model's applications, units and machines. Any unit that is alive can\nanswer. One that is silent shows as lost.\n\nWith names, which may have wildcards, it shows only those, and all warnings.",
		Example:           "  coven status --relations\n  coven status worker master/leader\n  coven status --format json\n  coven status --watch",
		ValidArgsFunction: env.completeApps,
	}
	format := addFormat(cmd, formatTabular)
	relations := cmd.Flags().Bool("relations", false, "also list the relations")
	watch := cmd.Flags().Duration("watch", 0, "show it again at this interval, until interrupted")
	cmd.Flags().Lookup("watch").NoOptDefVal = "2s"
	var filter status.Filter
	cmd.Args = func(_ *cobra.Command, args []string) (err error) {
		filter = nil
		for _, arg := range args {
			// Juju's form is "--watch 5s".
			if *watch <= 0 || !interval.MatchString(arg) {
				filter = append(filter, arg)
			} else if *watch, err = time.ParseDuration(arg); err != nil {
				return err
			}
		}
		return nil
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) (err error) {
		if err := filter.Check(status.New(o, time.Now())); err != nil {
			return err
		}
		for {
			var frame bytes.Buffer
			if *watch > 0 && !format.structured() && progress.New(cmd.OutOrStdout()).Live() {
				frame.WriteString("\x1b[H\x1b[2J")
			}
			if report := filter.Apply(status.New(o, time.Now())); format.structured() {
				err = write(&frame, format, report)
			} else {
				err = report.Tabular(&frame, *relations)
			}
			if err == nil {
				_, err = frame.WriteTo(cmd.OutOrStdout())
			}
			if err != nil || *watch <= 0 {
				return err
			}
			if !waiting.Sleep(cmd.Context(), *watch) {
				return nil
			}
			if o, err = m.Observe(context.WithoutCancel(cmd.Context())); err != nil {
				return err
			}
		}
	})
	return cmd
}

func showUnitCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "show-unit UNIT...",
		Short:             "Show a unit's relation data",
		Example:           "  coven show-unit worker/0",
		Args:              needs(1, -1),
		ValidArgsFunction: env.completeUnits,
	}
	format := addFormat(cmd, formatYAML)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, _ *model.Model, o model.Observation, args []string) error {
		details := map[ledger.Unit]status.Details{}
		for _, name := range args {
			g, err := o.Resolve(name)
			if err != nil {
				return err
			}
			details[g.Unit] = status.Show(o, g)
		}
		return write(cmd.OutOrStdout(), format, details)
	})
	return cmd
}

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
