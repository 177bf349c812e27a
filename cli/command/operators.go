package command

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/operators"
	"coven/cli/proposal"
	"coven/cli/status"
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
	name := cmd.Flags().String("name", "", "your `NAME` in the history and the audit log, in place of "+model.OperatorVariable+" or USER@HOST")
	cmd.Flags().SetInterspersed(false)
	source := addSource(cmd, "a `FILE` with the hosts of a model that was deployed by SSH; no COMMAND is then needed")
	cmd.MarkFlagsMutuallyExclusive("hosts", "machines")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := ledger.CheckOperatorName(cmp.Or(*name, model.OperatorName())); err != nil {
			return usagef("--name: %v", err)
		}
		if t.Source, err = source.read(env.home); err != nil {
			return err
		}
		t.Model, t.Via, t.Stderr = env.modelName, args, cmd.ErrOrStderr()
		m, err := operators.TakeOver(cmd.Context(), env.home, t, env.board)
		if err != nil {
			return err
		}
		introduce(cmd, env, m, *name)
		self, _ := ledger.OperatorWith(m.Ledger(), m.Operator())
		fmt.Fprintf(cmd.OutOrStdout(), "You are operator %s of model %s, with the key %s.\n", self.Name, m.Name, self.Key)
		if o, err := m.Observe(cmd.Context()); err != nil || len(o.Reachable) > 0 {
			return err
		}
		env.board.Note("WARNING no unit answers from here; coven must be able to reach the agents at their own addresses")
		return nil
	}
	return cmd
}

// introduce names a new operator. They are admitted either way, so a failure is only a warning.
func introduce(cmd *cobra.Command, env *environment, m *model.Model, name string) {
	if err := operators.Introduce(cmd.Context(), m, name); err != nil {
		env.board.Note(fmt.Sprintf("WARNING cannot give you a name: %v; later, run: %s", err, m.Command("rename-operator NAME")))
	}
}

func operatorsCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "operators",
		Short:   "List who may operate the model, oldest first",
		Long:    "List who may operate the model, oldest first: each key and name, who added it and when, and its last change.",
		Example: "  coven operators\n  coven operators --all",
		Args:    needs(0, 0),
	}
	format := addFormat(cmd, formatTabular)
	all := cmd.Flags().Bool("all", false, "also list the operators who were removed lately")
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, _ []string) error {
		o, err := m.ObserveLive(cmd.Context())
		if err != nil {
			return err
		}
		history, err := proposal.History(cmd.Context(), m)
		if err != nil {
			env.board.Note("WARNING the operators' last changes are left out: " + err.Error())
		}
		list := operators.List(o.View.Ledger, history, *all)
		if format.structured() {
			return write(cmd.OutOrStdout(), format, list)
		}
		// Each line starts with the key and there is no heading, so that a script can pass the keys on.
		var rows [][]string
		for _, e := range list {
			notes := []string{stamped("added", e.Added), stamped("removed", e.Removed)}
			if e.LastChange != nil {
				notes = append(notes, "last change "+localTime(e.LastChange.Time)+": "+brief(e.LastChange.What))
			}
			text := strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
			if e.Key == m.Operator() {
				text += " (you)"
			}
			rows = append(rows, []string{e.Key.String(), e.Name, strings.TrimSpace(text)})
		}
		return status.Table(cmd.OutOrStdout(), rows)
	})
	return cmd
}

func localTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

func stamped(what string, at ledger.Stamp) string {
	if at.Time.IsZero() {
		return ""
	}
	return what + " " + localTime(at.Time) + " by " + at.By
}

func renameOperatorCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "rename-operator NAME",
		Short: "Change your own name, and end your kubeconfigs",
		Long: `Change your own name in the history and the audit log. The kubeconfigs of your old name
stop working, even if the name stays the same, so this also revokes one that you have lost.`,
		Example: "  coven rename-operator alice",
		Args:    needs(1, 1),
		RunE: env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, args []string) error {
			if err := ledger.CheckOperatorName(args[0]); err != nil {
				return usageError{err}
			}
			if err := operators.Rename(cmd.Context(), m, args[0]); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "You are operator %s. Get a new kubeconfig with: %s\n", args[0], m.Command("kubeconfig"))
			return nil
		}),
	}
}

func removeOperatorCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "remove-operator -- NAME|KEY",
		Short: "Shut another operator out of the model and the cluster",
		Long: `Shut another operator out of the model and the cluster, with every kubeconfig of their
own. Kubeconfigs of the identity that an earlier Coven gave all operators stop working too.
A backup that they hold stays valid, and so does a kubeconfig that they made for a user.`,
		Example: "  coven remove-operator alice\n  coven remove-operator -- 3q2-7wXr0jD1kYw6o3T5ZlQm8cVb4nHs9aPuEiLxGyA",
		Args:    needs(1, 1),
		RunE: env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
			removed, err := operators.Remove(cmd.Context(), m, args[0])
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Removed operator %s (%s)\n", removed.Key, removed.Name)
			if !o.View.Access.SharedRemoved {
				env.board.Note("Kubeconfigs of the shared identity " + ledger.SharedIdentity + " have stopped working. Each operator gets their own with: " + m.Command("kubeconfig"))
			}
			env.board.Note("An operator can copy the cluster's keys. If you distrust them, also run: " + m.Command("rotate all"))
			return nil
		}),
	}
}
