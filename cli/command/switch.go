package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"coven/cli/model"
)

// chooseModel fills in the model of a command line that has no -m.
func (env *environment) chooseModel(cmd *cobra.Command) error {
	// "switch" mends a damaged choice, completion must stay silent, and the balancer is told its model's file.
	if cmd.Flags().Changed("model") || cmd.Name() == "switch" || cmd.Hidden {
		return nil
	}
	current, err := env.home.Current()
	if err != nil {
		return err
	}
	env.modelName, env.chosenBy = current.Name, current.By
	// The command line does not show this model, and it may have been chosen long ago.
	changes := cmd.GroupID == groupChange || cmd.GroupID == groupUpkeep || cmd.HasParent() && cmd.Parent().Name() == "machine"
	if changes && env.chosenBy != "" {
		env.board.Note(fmt.Sprintf("Working on model %s, which %s names", env.modelName, env.chosenBy))
	}
	return nil
}

func switchCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "switch [MODEL]",
		Short: "Show or choose the model that commands work on",
		Long: `Show or choose the model that commands work on. The choice holds for every terminal
that uses this COVEN_HOME. COVEN_MODEL wins over it, and -m wins over both.`,
		Example:           "  coven switch\n  coven switch prod",
		Args:              needs(0, 1),
		ValidArgsFunction: env.completeModels,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("model") {
				return usagef("switch takes no -m; write: coven switch %s", env.modelName)
			}
			before, err := env.home.Current()
			if len(args) == 0 {
				if err == nil {
					fmt.Fprintln(cmd.OutOrStdout(), before.Name)
				}
				return err
			}
			if err := model.CheckName(args[0]); err != nil {
				return usageError{err}
			}
			if err := env.home.Switch(args[0]); err != nil {
				return err
			}
			if before.Name == args[0] {
				env.board.Note(args[0] + " (no change)")
			} else {
				env.board.Note(before.Name + " -> " + args[0])
			}
			return nil
		},
	}
}
