package command

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"coven/cli/bundle"
	"coven/cli/enrol"
	"coven/cli/model"
	"coven/cli/proposal"
	"coven/cli/provider"
	"coven/cli/scale"
	"coven/cli/wait"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// charmFlags are those of deploy that describe one new application.
type charmFlags struct {
	units       int
	to, options []string
	constraints string
}

// The flags that suit only one of deploy's two forms.
var (
	onlyForCharms  = []string{"num-units", "to", "config", "constraints"}
	onlyForBundles = []string{"overlay", "payload"}
)

func addCharmFlags(cmd *cobra.Command) *charmFlags {
	f := &charmFlags{}
	cmd.Flags().IntVarP(&f.units, "num-units", "n", 1, "with a charm: how many units to add")
	cmd.Flags().StringSliceVar(&f.to, "to", nil, "with a charm: where the units go, as in add-unit")
	cmd.Flags().StringArrayVar(&f.options, "config", nil, "with a charm: an option as `KEY=VALUE`, or a YAML file of options; may be repeated")
	cmd.Flags().StringVar(&f.constraints, "constraints", "", "with a charm: the size of the machines, as in a bundle")
	return f
}

func refuseFlags(cmd *cobra.Command, names []string, why string) error {
	if i := slices.IndexFunc(names, cmd.Flags().Changed); i >= 0 {
		return usagef("--%s %s", names[i], why)
	}
	return nil
}

// namesCharm tells deploy's two forms apart. With one argument, a file comes before a charm.
func namesCharm(args []string) bool {
	_, err := bundle.FindCharm(args[0])
	_, absent := os.Stat(args[0])
	return len(args) == 2 || err == nil && absent != nil
}

// application makes the new application's options of the flags.
func (f *charmFlags) application(cmd *cobra.Command, name string, charm catalog.Charm) (spec.Application, error) {
	app := spec.Application{Role: charm.Role}.WithDefaults()
	var words []string
	for _, value := range f.options {
		if strings.Contains(value, "=") {
			words = append(words, value)
		} else if _, err := applyOptionFile(name, app, value, cmd.InOrStdin()); err != nil {
			return app, err
		}
	}
	return app, editOptions(app, words, nil, cmd.InOrStdin())
}

// deployCharm adds an application to a model that exists.
func deployCharm(env *environment, cmd *cobra.Command, args []string, f *charmFlags, from provider.Source, change *changeFlags) error {
	charm, err := bundle.FindCharm(args[0])
	if err != nil {
		return usagef("%v. To deploy a bundle, name only one, and give others with --overlay", err)
	}
	a := scale.Addition{App: append(args, charm.Name)[1], Units: f.units, To: f.to, Source: from}
	if a.Units < 0 || len(a.To) > a.Units {
		return usagef("-n is %d, and --to names %d places; raise -n", a.Units, len(a.To))
	}
	constraints, err := bundle.ParseConstraints(f.constraints)
	if err != nil {
		return usagef("--constraints: %v", err)
	}
	app, err := f.application(cmd, a.App, charm)
	if err != nil {
		return err
	}
	return env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		p, err := proposal.NewApplication(o.View.Ledger, a.App, app)
		if err == nil {
			err = scale.CheckAddition(m, o, p, a, env.board)
		}
		if err != nil {
			return err
		}
		if *change.dryRun {
			return showChange(cmd, m, p, fmt.Sprintf("add units to %s: %d", a.App, a.Units))
		}
		if f.constraints != "" {
			if err := scale.Constrain(m, a.App, constraints, from, env.board); err != nil {
				return err
			}
		}
		if err := proposal.Commit(cmd.Context(), m, p, env.board); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Added application %s, related to %s\n", a.App, o.View.Spec.MasterApp())
		if a.Units == 0 {
			return nil
		}
		return addUnits(env, cmd, m, a, change.waits)
	})(cmd, args)
}

func addUnits(env *environment, cmd *cobra.Command, m *model.Model, a scale.Addition, waits *waitFlags) error {
	added, missed := scale.AddUnits(cmd.Context(), m, a, env.board)
	if _, partial := errors.AsType[enrol.PartialError](missed); missed != nil && !partial || len(added) == 0 {
		return missed
	}
	goal := wait.Goal{Units: func(g ledger.Grant) bool { return slices.Contains(added, g.Unit) }}
	if err := env.await(cmd.Context(), m, waits, goal); err != nil {
		return errors.Join(fmt.Errorf("%w\nThe model has %s all the same, so do not add them again", err, list(added)), missed)
	}
	fmt.Fprintln(cmd.OutOrStdout(), "Added", list(added))
	return missed
}

func exportBundleCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export-bundle",
		Short: "Print the model as a bundle",
		Long: `Print the model as a bundle, with each option that differs from its default.
Deploying it onto this model changes nothing. A secret option is given by its
digest; for another model, put the value or include-file://PATH in its place.`,
		Example: "  coven export-bundle --filename prod.yaml",
		Args:    needs(0, 0),
	}
	filename := cmd.Flags().String("filename", "", "a new `FILE` to write the bundle to")
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		constraints, err := m.Machines.Constraints()
		if err != nil {
			return err
		}
		exported := bundle.Export(m.Ledger(), constraints)
		if len(o.Alive) == 0 {
			env.board.Note("WARNING no unit of model " + m.Name + " answers, so this is the model as it was last seen")
		}
		if len(o.View.Spec.Refs()) > 0 {
			env.board.Note("Secret options are given by their digests, which only this model accepts.")
		}
		if *filename == "" {
			return write(cmd.OutOrStdout(), &format{value: formatYAML}, exported)
		}
		// The file may be the operator's own bundle, with the only copy of its secrets.
		file, err := os.OpenFile(*filename, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return fmt.Errorf("cannot write the bundle: %w; name a new file", err)
		}
		return errors.Join(write(file, &format{value: formatYAML}, exported), file.Close())
	})
	return cmd
}
