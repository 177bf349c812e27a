package command

import (
	"fmt"
	"io"
	"strconv"

	"coven/cli/bundle/charmed"
	"coven/cli/status"
)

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
