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
