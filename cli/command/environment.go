package command

import (
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// environment is what every command needs: the chosen model, where models are kept, and where progress goes.
type environment struct {
	modelName string
	// chosenBy names what chose the model. It is empty for -m and for the default.
	chosenBy string
	home     model.Home
	board    *progress.Board
	// started is set once the command line has been accepted.
	started bool
}

// modelFunc is the body of a command that works on a deployed model.
type modelFunc func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error

// onModel opens and observes the chosen model, and then runs f.
func (env *environment) onModel(f modelFunc) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		m, err := env.home.Open(env.modelName)
		if err != nil {
			return err
		}
		o, err := m.Observe(cmd.Context())
		if err != nil {
			return err
		}
		return f(cmd, m, o, args)
	}
}

// inMachines is onModel for a command that works inside the model's machines.
func (env *environment) inMachines(f modelFunc) func(*cobra.Command, []string) error {
	return env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		if err := m.Machines.Check(); err != nil {
			return err
		}
		return m.Machines.Enter(cmd.Context(), func() error { return f(cmd, m, o, args) })
	})
}

// Completion reads only the model's folder, so it never waits for a machine.
// Whatever goes wrong, there is nothing to offer.

const noFiles = cobra.ShellCompDirectiveNoFileComp

func completeFlag(cmd *cobra.Command, name string, f cobra.CompletionFunc) {
	// It fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(name, f)
}

func (env *environment) completeModels(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	home, _ := model.DefaultHome()
	names, _ := home.Names()
	return names, noFiles
}

func (env *environment) storedLedger(cmd *cobra.Command) ledger.Ledger {
	home, _ := model.DefaultHome()
	name := env.modelName
	if !cmd.Flags().Changed("model") {
		current, _ := home.Current()
		name = current.Name
	}
	m, err := home.Open(name)
	if err != nil {
		return ledger.Ledger{}
	}
	return m.Ledger()
}

func (env *environment) completeUnits(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	for _, g := range env.storedLedger(cmd).Grants {
		names = append(names, string(g.Unit))
	}
	return names, noFiles
}

func (env *environment) completeApps(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return slices.Sorted(maps.Keys(env.storedLedger(cmd).Spec.Applications)), noFiles
}

func (env *environment) completeRun(cmd *cobra.Command, args []string, typed string) (words []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		return env.completeUnits(cmd, args, typed)
	}
	charm := catalog.ForRole(env.storedLedger(cmd).Spec.Applications[ledger.Unit(args[0]).App()].Role)
	for _, a := range charm.Actions {
		if slices.Contains(args, a.Name) {
			words = nil
			for _, p := range a.Params {
				words = append(words, cobra.CompletionWithDesc(p.Name+"=", p.Description))
			}
			return words, noFiles | cobra.ShellCompDirectiveNoSpace
		}
		words = append(words, cobra.CompletionWithDesc(a.Name, a.Description))
	}
	return words, noFiles
}
