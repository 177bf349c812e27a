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

func addUnitCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "add-unit APP",
		Short:             "Add workers, masters or e2e units",
		Example:           "  coven add-unit worker -n 2\n  coven add-unit master -n 2\n  coven add-unit e2e --to worker/0\n  coven add-unit worker --to ssh:admin@10.0.0.7",
		Args:              needs(1, 1),
		ValidArgsFunction: env.completeApps,
	}
	n := cmd.Flags().IntP("num-units", "n", 1, "how many units to add")
	to := cmd.Flags().StringSlice("to", nil, "where the units go, in order: new, a machine's number, a unit whose machine to share, ssh:[USER@]HOST[:PORT] or provider:NAME")
	source := addSource(cmd, "a `FILE` of hosts for the units; without -n, each that is free gets one")
	completeFlag(cmd, "to", env.completeUnits)
	waits := addWaitFlags(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *n < 1 || *n > spec.MaxUnits {
			return usagef("-n is %d; give a number from 1 to %d", *n, spec.MaxUnits)
		}
		if len(*to) > *n {
			return usagef("--to names %d places for %d units; raise -n", len(*to), *n)
		}
		return nil
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, args []string) error {
		from, err := source.read(env.home)
		if err != nil {
			return err
		}
		a := scale.Addition{App: args[0], Units: *n, To: *to, Source: from}
		if from.Hosts != nil && !cmd.Flags().Changed("num-units") && len(*to) == 0 {
			a.Units = 0
		}
		return addUnits(env, cmd, m, a, waits)
	})
	return cmd
}

func list(units []ledger.Unit) string {
	names := make([]string, len(units))
	for i, u := range units {
		names[i] = string(u)
	}
	return strings.Join(names, ", ")
}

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
