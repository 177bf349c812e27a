package command

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/status"
)

// rehearse is deploy with --dry-run.
func (c *cli) rehearse(cmd *cobra.Command, d model.Deployment, kubernetes string) error {
	exists, changes, err := c.home.Rehearse(cmd.Context(), d, c.board)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if len(changes) > 0 {
		fmt.Fprintf(out, "Model %s exists. Nothing was changed. Deploying would:\n", d.Model)
		for _, change := range changes {
			fmt.Fprintln(out, "  "+progress.Printable(change))
		}
		return nil
	}
	if exists {
		fmt.Fprintf(out, "Model %s exists and matches the bundle. Nothing was changed.\n", d.Model)
		return nil
	}
	fmt.Fprintf(out, "Model %s would run Kubernetes %s on these machines. Nothing was made.\n\n", d.Model, strings.TrimPrefix(kubernetes, "v"))
	rows := [][]string{{"Machine", "Units"}}
	for id, units := range d.Units() {
		rows = append(rows, []string{strconv.Itoa(id), strings.Join(units, ", ")})
	}
	if err := status.Table(out, rows); err != nil {
		return err
	}
	fmt.Fprint(out, "\n# The completed spec. Deploying fills in its payload and revision.\n")
	sealed, _ := d.Bundle.Spec.Seal()
	return write(out, &format{value: formatYAML}, sealed)
}
