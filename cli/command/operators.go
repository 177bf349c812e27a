package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/operators"
	"coven/shared/ledger"
)

func takeoverCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "takeover [-- COMMAND...]",
		Short: "Become an operator of a running model, given root on a master",
		Long: `Become an operator of a running model, with nothing but root on one of its masters.
COMMAND must run the arguments that are added to it as root there; on the master
itself leave it out. A new key is made here, and only its public half is sent.
Nothing restarts, and the other operators stay.

Without --hosts or --machines, commands that make or enter machines are refused, and
destroy-model only deletes this folder.`,
		Example: "  coven takeover -m prod --hosts hosts.txt\n  coven takeover -- ssh admin@master-0 sudo",
	}
	var t operators.Takeover
	cmd.Flags().StringVar(&t.Machines, "machines", "", "the `FOLDER` of the model's local machines on this host: models/NAME/local in the first operator's COVEN_HOME")
	cmd.Flags().StringVar(&t.Payload, "payload", "", "the `FOLDER` or file of the cluster's payload, if it is not one of Coven's pins")
	cmd.Flags().SetInterspersed(false)
	source := addSource(cmd, "a `FILE` with the hosts of a model that was deployed by SSH; no COMMAND is then needed")
	cmd.MarkFlagsMutuallyExclusive("hosts", "machines")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if t.Source, err = source.read(env.home); err != nil {
			return err
		}
		t.Model, t.Via, t.Stderr = env.modelName, args, cmd.ErrOrStderr()
		m, err := operators.TakeOver(cmd.Context(), env.home, t, env.board)
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "You are operator %s of model %s.\n", m.Operator(), m.Name)
		if o, err := m.Observe(cmd.Context()); err != nil || len(o.Reachable) > 0 {
			return err
		}
		env.board.Note("WARNING no unit answers from here; coven must be able to reach the agents at their own addresses")
		return nil
	}
	return cmd
}

func operatorsCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use: "operators", Short: "List the keys that may operate the model, oldest first", Example: "  coven operators", Args: needs(0, 0),
		RunE: env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, _ []string) error {
			o, err := m.ObserveLive(cmd.Context())
			if err != nil {
				return err
			}
			for _, key := range o.View.Operators {
				if key == m.Operator() {
					fmt.Fprintln(cmd.OutOrStdout(), key, "(you)")
				} else {
					fmt.Fprintln(cmd.OutOrStdout(), key)
				}
			}
			return nil
		}),
	}
}

func removeOperatorCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "remove-operator -- KEY",
		Short: "Shut another operator's key out of the model",
		Long: `Shut another operator's key out of the model. What that operator has already stays
valid: an administrator's certificate until it expires, and any backup.`,
		Example: "  coven remove-operator -- 3q2-7wXr0jD1kYw6o3T5ZlQm8cVb4nHs9aPuEiLxGyA",
		Args:    needs(1, 1),
		RunE: env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, args []string) error {
			var key ledger.Key
			if err := key.UnmarshalText([]byte(args[0])); err != nil {
				return usagef("%v; \"coven operators\" lists them", err)
			}
			if err := operators.Remove(cmd.Context(), m, key); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Removed operator", key)
			return nil
		}),
	}
}
