package command

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/rotate"
	"coven/cli/wait"
	"coven/shared/agent/api"
	"coven/shared/catalog"
)

func rotateCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate [WHAT...]",
		Short: "Replace the cluster's keys, with no outage",
		Long: `Replace some of the cluster's keys, or all. Every unit first trusts both keys, then
uses the new one, and last refuses the old. No pod restarts. WHAT is all, or any of:

  ` + strings.Join(catalog.EveryKey().Names()[:4], "  ") + `
  ` + strings.Join(catalog.EveryKey().Names()[4:], "  ") + `

The masters go on without the command. Running it again resumes a rotation that
halted, and takes its new flags. With no WHAT it shows when each key was last
replaced, and follows a rotation that is under way.`,
		Example:   "  coven rotate all --dry-run\n  coven rotate all\n  coven rotate kubernetes-ca --overlap 48h",
		ValidArgs: append(catalog.EveryKey().Names(), catalog.AllKeys),
		Args:      needs(0, -1),
	}
	dryRun := cmd.Flags().Bool(catalog.ParamDryRun, false, "only show what would restart, and what would stop working")
	force := cmd.Flags().Bool(catalog.ParamForce, false, "go on without workers that are off or stuck, and without pods that keep an old token")
	overlap := cmd.Flags().Duration(catalog.ParamOverlap, 0, "keep the old keys trusted for at least this long once the new ones are in use")
	waits := addWaitFlagsOf(cmd, 2*time.Hour)
	var kinds catalog.KeyKinds
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if kinds, err = catalog.ParseKeyKinds(strings.Join(args, " ")); err != nil {
			return usageError{err}
		}
		if len(kinds) == 0 && (*dryRun || *force || cmd.Flags().Changed(catalog.ParamOverlap)) {
			return usagef("name the keys to rotate, or %s", catalog.AllKeys)
		}
		if _, err := catalog.ParseOverlap(overlap.String()); err != nil {
			return usagef("--%s: %v", catalog.ParamOverlap, err)
		}
		return nil
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		ctx, out := cmd.Context(), cmd.OutOrStdout()
		results, err := rotate.Ask(ctx, m, catalog.Args{
			catalog.ParamWhat: strings.Join(kinds.Names(), ","), catalog.ParamOverlap: overlap.String(),
			catalog.ParamDryRun: strconv.FormatBool(*dryRun), catalog.ParamForce: strconv.FormatBool(*force),
		})
		if err != nil {
			return err
		}
		for line := range strings.SplitSeq(results[api.ResultKeys]+results[api.ResultPlan], "\n") {
			fmt.Fprintln(out, progress.Printable(line))
		}
		if *dryRun {
			fmt.Fprintln(out, "Nothing was changed.")
		}
		if *dryRun || waits.noWait || len(kinds) == 0 && o.View.Keys.Rotation == nil {
			return nil
		}
		left, err := rotate.Follow(ctx, m, o.View.Keys, waits.timeout, env.board)
		if err != nil {
			return err
		}
		if left != nil {
			fmt.Fprintf(out, "The new keys are in use. The masters retire the old ones at %s.\n", left.Since.Add(left.Overlap).Local().Format(time.DateTime))
			return nil
		}
		if err := env.await(ctx, m, waits, wait.Goal{Units: working(o)}); err != nil {
			return err
		}
		if s := m.Ledger().Storage; s != nil && len(s.Former) > 0 {
			fmt.Fprintf(out, "Some mounts cannot change their key to Ceph, so their nodes may use the old one until those pods end. This names them: %s\n", m.Command("status"))
		}
		fmt.Fprintf(out, "The rotation has ended. Older backups lack the new keys, so take one now: %s\n", m.Command("backup"))
		return nil
	})
	return cmd
}
