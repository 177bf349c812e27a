package command

import (
	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/progress"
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
