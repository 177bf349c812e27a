package command

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/logs"
	"coven/cli/model"
	"coven/shared/catalog"
	"coven/shared/dump"
)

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
