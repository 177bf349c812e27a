package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/bundle"
	"coven/cli/bundle/charmed"
	"coven/cli/ceph"
	"coven/cli/deploy"
	"coven/cli/enrol"
	"coven/cli/model"
	"coven/cli/pending"
	"coven/cli/progress"
	"coven/cli/status"
	"coven/cli/wait"
	"coven/shared/agent/api"
	"coven/shared/ledger"
)

func addOverlays(cmd *cobra.Command) *[]string {
	return cmd.Flags().StringArray("overlay", nil, "a bundle `FILE` to apply on top; may be repeated")
}

func readBundle(env *environment, path string, overlays []string) (*bundle.Bundle, error) {
	b, err := bundle.Read(path, overlays...)
	if err != nil {
		return nil, err
	}
	for _, warning := range b.Warnings {
		env.board.Note("WARNING " + progress.Printable(warning))
	}
	return b, nil
}

func deployCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deploy BUNDLE | CHARM [NAME]",
		Short: "Make a cluster from a Juju bundle, or add an application to one",
		Long: `Make a cluster from a Juju bundle, building the payload first if need be.

Once the agents are installed the command only watches: the cluster comes up even
if it is killed. Deploying the same bundle again finishes an interrupted deploy.

On an existing model it sets the options that the bundle names, and resets those
that only the last bundle set. Options that you set with "coven config" stay. It
adds the applications, relations and units that are missing, and removes none. If
the new options delete or switch off anything, it names that and asks first.

With a charm, such as coven-worker, it adds one application to an existing model
and relates it to the masters.

Hosts are checked before any is changed. One that is out of reach is left out, and
the command fails once the others are up; run it again to add that one.

A bundle of Charmed Kubernetes is taken too. The command then prints what becomes
of each application and option, and what is lost.`,
		Example: "  coven deploy core\n  coven deploy -m prod ha --overlay ranges.yaml\n  coven deploy ha --provider ssh --hosts hosts.txt\n  coven deploy charmed-kubernetes.yaml --dry-run\n  coven deploy coven-worker gpu -n 2 --config labels=tier=gpu",
		Args:    needs(1, 2),
	}
	overlays := addOverlays(cmd)
	source := addSource(cmd, "a `FILE` with a host on each line, for the ssh provider").withProvider()
	payload := cmd.Flags().String("payload", "", "a payload's `FOLDER` or file, in place of the one built from Coven's pins")
	charm, change, format := addCharmFlags(cmd), addChangeFlags(cmd), addFormat(cmd, formatPlain)
	cmd.Flag("dry-run").Usage = "change nothing: show a new model's machines and spec, or the plan for an existing model"
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if format.structured() && !*change.dryRun {
			return usagef("--format is for the output of --dry-run; add that, or leave it out")
		}
		if namesCharm(args) {
			return refuseFlags(cmd, onlyForBundles, "is for a bundle, not a charm; leave it out")
		}
		return refuseFlags(cmd, onlyForCharms, "is for a charm; for a bundle, put that in an --overlay")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		from, err := source.read(env.home)
		if err != nil {
			return err
		}
		if namesCharm(args) {
			return deployCharm(env, cmd, args, charm, from, change)
		}
		b, err := readBundle(env, args[0], *overlays)
		if err != nil {
			return err
		}
		d := deploy.Deployment{Model: env.modelName, Bundle: b, Payload: *payload, Report: cmd.ErrOrStderr(), Source: from}
		d.Approve = func(m *model.Model, q api.LossQuery) error { return change.consent.ask(m, q) }
		kubernetes, err := deploy.Kubernetes(env.home, d)
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if format.structured() {
			out = cmd.ErrOrStderr()
		}
		if err := showMigration(out, b.Migration, kubernetes); err != nil {
			return err
		}
		if *change.dryRun {
			return rehearse(env, cmd, d, kubernetes, format)
		}
		m, missed := deploy.Run(cmd.Context(), env.home, d, env.board)
		if _, partial := errors.AsType[enrol.PartialError](missed); missed != nil && !partial {
			return missed
		}
		if err := errors.Join(env.await(cmd.Context(), m, change.waits, wait.Goal{}), missed); err != nil || change.waits.noWait {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Model %s is ready.\n", m.Name)
		return nil
	}
	return cmd
}

func waitCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until every unit is active",
		Long: `Wait until every unit is active on the newest spec. It fails early, with the
cause, on a unit that stays blocked, failing or silent. It also finishes what an
interrupted deploy, add-unit or remove-unit left to do on the machines.`,
		Example: "  coven wait --timeout 2m",
		Args:    needs(0, 0),
	}
	waits := addTimeout(cmd, usualTimeout)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		if err := ceph.Repair(cmd.Context(), m, o, env.board); err != nil {
			return err
		}
		finish := func() error {
			ctx, cancel := context.WithTimeout(cmd.Context(), max(waits.timeout, time.Minute))
			defer cancel()
			return pending.Finish(ctx, m, env.board)
		}
		if err := finish(); err != nil {
			return err
		}
		if err := env.await(cmd.Context(), m, waits, wait.Goal{}); err != nil {
			return err
		}
		return finish()
	})
	return cmd
}

// working picks the nodes that a change reaches now. The others get it when they are back.
func working(o model.Observation) func(ledger.Grant) bool {
	return func(g ledger.Grant) bool {
		return g.Role.IsNode() && g.Alive() && !o.Lost(g.Unit) && o.View.Spec.Controlled(g.Unit.App())
	}
}

// showMigration prints what became of a bundle of Charmed Kubernetes, and
// nothing for any other.
func showMigration(out io.Writer, r *charmed.Report, kubernetes string) error {
	if r == nil {
		return nil
	}
	apps := [][]string{{"Application", "Units", "In Coven"}}
	for _, a := range r.Applications {
		apps = append(apps, []string{a.Name, strconv.Itoa(a.Units), a.Becomes})
	}
	options := [][]string{{"Application", "Option", "In Coven"}}
	for _, o := range r.Options {
		name := o.Option
		if o.Default {
			name += " (default)"
		}
		options = append(options, []string{o.App, name, o.Becomes})
	}
	losses := [][]string{{"Lost:"}}
	for _, loss := range r.Losses(kubernetes) {
		losses = append(losses, []string{"- " + loss})
	}

	fmt.Fprint(out, "This bundle has applications of Charmed Kubernetes.")
	if r.NeedlessRelations > 0 {
		fmt.Fprintf(out, " Coven does the job of %d of its relations by itself.", r.NeedlessRelations)
	}
	fmt.Fprint(out, "\n\n")
	for _, rows := range [][][]string{apps, options, losses} {
		if len(rows) == 1 {
			continue
		}
		if err := status.Table(out, rows); err != nil {
			return err
		}
		fmt.Fprintln(out)
	}
	return nil
}
