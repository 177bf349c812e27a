package command

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"coven/cli/deploy"
	"coven/cli/model"
	"coven/cli/provider/fleet"
	stored "coven/shared/format"
)

type modelSummary struct {
	Name     string `json:"name"`
	Cloud    string `json:"cloud"`
	Status   string `json:"status"`
	Machines int    `json:"machines"`
	Units    int    `json:"units"`
}

type modelList struct {
	Models  []modelSummary `json:"models"`
	Current string         `json:"current-model"`
}

func modelsCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{Use: "models", Aliases: []string{"list-models"}, Short: "List your models; * marks the one that commands work on", Example: "  coven models", Args: needs(0, 0)}
	format := addFormat(cmd, formatTabular)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		names, err := env.home.Names()
		if err != nil {
			return err
		}
		summaries, rows := []modelSummary{}, [][]string{{"Model", "Cloud", "Status", "Machines", "Units"}}
		for _, name := range names {
			s := summarise(env, cmd, name)
			summaries = append(summaries, s)
			if name == env.modelName {
				name += "*"
			}
			rows = append(rows, []string{name, s.Cloud, s.Status, strconv.Itoa(s.Machines), strconv.Itoa(s.Units)})
		}
		return writeTable(cmd.OutOrStdout(), format, modelList{summaries, env.modelName}, rows)
	}
	return cmd
}

// summarise reads only the folder. One that cannot be read is still listed, so
// that it can be destroyed.
func summarise(env *environment, cmd *cobra.Command, name string) modelSummary {
	s := modelSummary{Name: name, Cloud: fleet.Default, Status: "incomplete"}
	m, err := env.home.Open(name)
	if errors.Is(err, stored.ErrNewer) {
		s.Status = "needs a newer Coven"
	}
	if m == nil {
		return s
	}
	s.Cloud = m.Machines.Name()
	machines, listErr := m.Machines.List(cmd.Context())
	if s.Machines = len(machines); err != nil || listErr != nil {
		return s
	}
	s.Units, s.Status = len(m.Ledger().Grants), "stopped"
	if m.Detached() {
		s.Status = "remote"
	}
	for _, machine := range machines {
		if machine.Running {
			s.Status = "available"
		}
	}
	return s
}

func destroyModelCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "destroy-model MODEL",
		Short:             "Delete a model, with its machines and all their data",
		Example:           "  coven destroy-model default --no-prompt",
		Args:              cobra.MatchAll(needs(1, 1), func(_ *cobra.Command, args []string) error { return model.CheckName(args[0]) }),
		ValidArgsFunction: env.completeModels,
	}
	noPrompt := addNoPrompt(cmd)
	force := cmd.Flags().Bool("force", false, "give up on remote machines that cannot be cleaned or deleted")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("model") && env.modelName != args[0] {
			return usagef("-m names model %s, and the argument names %s; leave out -m", env.modelName, args[0])
		}
		m, err := env.home.Find(args[0])
		if err != nil {
			return err
		}
		effect, done := "deletes model "+m.Name+", with its machines and all their data", "destroyed"
		if m.Machines.NeedsHosts() {
			effect = "deletes model " + m.Name + ", and the cluster and all its data from the hosts"
		}
		if m.Detached() {
			effect, done = "deletes your key to model "+m.Name+", whose machines are out of this folder's reach", "forgotten here; its cluster still runs"
		}
		if !*noPrompt {
			if err := confirm(cmd, "This "+effect+". Type its name to continue: ", m.Name); err != nil {
				return err
			}
		}
		if err := deploy.Destroy(cmd.Context(), m, *force, env.board); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Model %s is %s.\n", m.Name, done)
		return nil
	}
	return cmd
}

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
	changes := cmd.GroupID == groupChange || cmd.GroupID == groupUpkeep || cmd.GroupID == groupAccess || cmd.HasParent() && cmd.Parent().Name() == "machine"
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
