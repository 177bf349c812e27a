package command

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/status"
	"coven/shared/relation"
)

func (c *cli) status() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show the model's applications, units and machines",
		Long:    "Show the model's applications, units and machines. Any unit that is alive can\nanswer. One that is silent shows as lost.",
		Example: "  coven status --relations\n  coven status --format json\n  coven status --watch",
		Args:    needs(0, 0),
	}
	format := addFormat(cmd, formatTabular)
	relations := cmd.Flags().Bool("relations", false, "also list the relations")
	watch := cmd.Flags().Duration("watch", 0, "show it again at this interval, until interrupted")
	cmd.Flags().Lookup("watch").NoOptDefVal = "2s"
	// Juju's form is "--watch 5s".
	cmd.Args = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) == 1 && *watch > 0 {
			*watch, err = time.ParseDuration(args[0])
			return err
		}
		return needs(0, 0)(cmd, args)
	}
	cmd.RunE = c.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) (err error) {
		for {
			var frame bytes.Buffer
			if *watch > 0 && !format.structured() && progress.New(cmd.OutOrStdout()).Live() {
				frame.WriteString("\x1b[H\x1b[2J")
			}
			if report := status.New(o, time.Now()); format.structured() {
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
			select {
			case <-cmd.Context().Done():
				return nil
			case <-time.After(*watch):
			}
			if o, err = m.Observe(context.WithoutCancel(cmd.Context())); err != nil {
				return err
			}
		}
	})
	return cmd
}

func (c *cli) showUnit() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "show-unit UNIT...",
		Short:             "Show a unit's relation data",
		Example:           "  coven show-unit worker/0",
		Args:              needs(1, -1),
		ValidArgsFunction: c.completeUnits,
	}
	format := addFormat(cmd, formatYAML)
	cmd.RunE = c.onModel(func(cmd *cobra.Command, _ *model.Model, o model.Observation, args []string) error {
		details := map[relation.Unit]status.Details{}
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

func (c *cli) debugLog() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "debug-log",
		Short:   "Show the agents' logs, merged by time",
		Long:    "Show the agents' logs, merged by time. On a terminal it goes on following them.",
		Example: "  coven debug-log --replay --no-tail\n  coven debug-log --include worker/0 --service kubelet -n 50",
		Args:    needs(0, 0),
	}
	var q model.LogQuery
	flags := cmd.Flags()
	include := flags.StringArrayP("include", "i", nil, "only this `UNIT`, or this application's units; may be repeated")
	flags.StringArrayVar(&q.Services, "service", nil, "this systemd `SERVICE` in place of the agent, such as kubelet or containerd; may be repeated")
	flags.IntVarP(&q.Lines, "lines", "n", 50, "how many past lines to show")
	replay := flags.Bool("replay", false, "show all past lines")
	tail := flags.Bool("tail", false, "go on following the logs")
	noTail := flags.Bool("no-tail", false, "stop after the past lines")
	cmd.MarkFlagsMutuallyExclusive("tail", "no-tail")
	completeFlag(cmd, "include", c.completeUnits)
	cmd.RunE = c.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		if q.Follow = *tail || !*noTail && progress.New(cmd.OutOrStdout()).Live(); *replay {
			q.Lines = -1
		}
		wanted := map[string]bool{}
		for _, name := range *include {
			if _, isApp := o.Spec.Applications[name]; !isApp {
				g, err := o.Resolve(name)
				if err != nil {
					return err
				}
				name = string(g.Unit)
			}
			wanted[name] = true
		}
		q.Units = o.Select(func(g relation.Grant) bool {
			machine, _ := o.Machine(g.Machine)
			return len(wanted) == 0 && machine.Running || wanted[g.Unit.App()] || wanted[string(g.Unit)]
		})
		return m.Enter(cmd.Context(), func() error {
			return m.Logs(cmd.Context(), q, func(l model.LogLine) { fmt.Fprintln(cmd.OutOrStdout(), l) })
		})
	})
	return cmd
}
