package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"coven/cli/model"
)

// chooseModel fills in the model of a command line that has no -m.
func (c *cli) chooseModel(cmd *cobra.Command) error {
	// "switch" mends a damaged choice, completion must stay silent, and the balancer is told its model's file.
	if cmd.Flags().Changed("model") || cmd.Name() == "switch" || cmd.Hidden {
		return nil
	}
	current, err := c.home.Current()
	if err != nil {
		return err
	}
	c.modelName, c.chosenBy = current.Name, current.By
	// The command line does not show this model, and it may have been chosen long ago.
	changes := cmd.GroupID == groupChange || cmd.GroupID == groupUpkeep || cmd.HasParent() && cmd.Parent().Name() == "machine"
	if changes && c.chosenBy != "" {
		c.board.Note(fmt.Sprintf("Working on model %s, which %s names", c.modelName, c.chosenBy))
	}
	return nil
}

func (c *cli) switchModel() *cobra.Command {
	return &cobra.Command{
		Use:   "switch [MODEL]",
		Short: "Show or choose the model that commands work on",
		Long: `Show or choose the model that commands work on. The choice holds for every terminal
that uses this COVEN_HOME. COVEN_MODEL wins over it, and -m wins over both.`,
		Example:           "  coven switch\n  coven switch prod",
		Args:              needs(0, 1),
		ValidArgsFunction: c.completeModels,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("model") {
				return usagef("switch takes no -m; write: coven switch %s", c.modelName)
			}
			before, err := c.home.Current()
			if len(args) == 0 {
				if err == nil {
					fmt.Fprintln(cmd.OutOrStdout(), before.Name)
				}
				return err
			}
			if err := model.CheckName(args[0]); err != nil {
				return usageError{err}
			}
			if err := c.home.Switch(args[0]); err != nil {
				return err
			}
			if before.Name == args[0] {
				c.board.Note(args[0] + " (no change)")
			} else {
				c.board.Note(before.Name + " -> " + args[0])
			}
			return nil
		},
	}
}
