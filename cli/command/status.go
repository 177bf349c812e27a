package command

import (
	"bytes"
	"context"
	"regexp"
	"time"

	"github.com/spf13/cobra"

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
