package command

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/status"
	"coven/shared/agent/api"
	"coven/shared/relation"
)

func addDryRun(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("dry-run", false, "change nothing: show the changes to the spec, and each unit's files and restarts")
}

// apply commits a change and waits for its rollout, or only shows its plan.
func (c *cli) apply(cmd *cobra.Command, m *model.Model, o model.Observation, p relation.Proposal, dryRun *bool, patience *patience) error {
	if !*dryRun {
		if err := m.Change(cmd.Context(), p, c.board); err != nil {
			return err
		}
		return c.await(cmd.Context(), m, patience, model.Goal{Units: working(o)})
	}
	preview, err := m.Preview(cmd.Context(), p)
	if err != nil {
		return err
	}
	if f := cmd.Flags().Lookup("format"); f != nil && f.Changed {
		return write(cmd.OutOrStdout(), &format{value: f.Value.String()}, preview)
	}
	heading := "Nothing was changed. The command would:"
	if len(preview.Steps) == 0 {
		heading = "Nothing was changed. The spec is like that already."
	}
	return showPreview(cmd.OutOrStdout(), heading, preview)
}

func showDeployment(out io.Writer, name string, p model.Preview) error {
	if len(p.Steps) == 0 {
		return showPreview(out, "Model "+name+" exists and matches the bundle. Nothing was changed.", p)
	}
	return showPreview(out, "Model "+name+" exists. Nothing was changed. Deploying would:", p)
}

// showPreview fails if a unit has no plan, since then its restarts are not known.
func showPreview(out io.Writer, heading string, p model.Preview) error {
	section := func(heading string, lines []string) {
		fmt.Fprintln(out, heading)
		for _, line := range lines {
			fmt.Fprintln(out, "  "+progress.Printable(line))
		}
	}
	section(heading, p.Steps)
	if len(p.Kept) > 0 {
		section("The model has these beyond the bundle, and keeps them:", p.Kept)
	}
	if p.Plan == nil {
		return nil
	}
	section(fmt.Sprintf("The agents' plan, from revision %d:", p.Plan.Revision), p.Plan.Lines())
	if i := slices.IndexFunc(p.Plan.Units, func(u api.UnitPlan) bool { return u.Failure != "" }); i >= 0 {
		return fmt.Errorf("the plan is not whole: %s has none", p.Plan.Units[i].Unit)
	}
	return nil
}

func (c *cli) diffBundle() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff-bundle BUNDLE",
		Short: "Compare a bundle with the model, and show the plan",
		Long: `Compare a bundle with the model. It shows what deploying the bundle would change in
the spec, which files would change and which components would restart on each unit,
and what only the model has. It changes nothing.`,
		Example: "  coven diff-bundle core.yaml --overlay site.yaml",
		Args:    needs(1, 1),
	}
	overlays, format := addOverlays(cmd), addFormat(cmd, formatPlain)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, err := c.home.Open(c.modelName); err != nil {
			return err
		}
		b, err := c.readBundle(args[0], *overlays)
		if err != nil {
			return err
		}
		_, preview, err := c.home.Rehearse(cmd.Context(), model.Deployment{Model: c.modelName, Bundle: b}, c.board)
		if err != nil {
			return err
		}
		if format.structured() {
			return write(cmd.OutOrStdout(), format, preview)
		}
		return showDeployment(cmd.OutOrStdout(), c.modelName, preview)
	}
	return cmd
}

// rehearse is deploy with --dry-run.
func (c *cli) rehearse(cmd *cobra.Command, d model.Deployment, kubernetes string) error {
	exists, preview, err := c.home.Rehearse(cmd.Context(), d, c.board)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if exists {
		return showDeployment(out, d.Model, preview)
	}
	d, seats, err := d.Seated()
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Model %s would run Kubernetes %s on these machines. Nothing was made.\n\n", d.Model, strings.TrimPrefix(kubernetes, "v"))
	rows := [][]string{{"Machine", "Units"}}
	for id, units := range d.Units() {
		rows = append(rows, []string{strconv.Itoa(id), strings.Join(units, ", ")})
	}
	for id, h := range seats {
		rows[0], rows[id+1] = append(rows[0][:2], "Host"), append(rows[id+1], h.Target.String())
	}
	if err := status.Table(out, rows); err != nil {
		return err
	}
	fmt.Fprint(out, "\n# The completed spec. Deploying fills in its payload and revision.\n")
	sealed, _ := d.Bundle.Spec.Seal()
	return write(out, &format{value: formatYAML}, sealed)
}
