package command

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"coven/cli/images"
	"coven/cli/model"
	"coven/cli/wait"
	"coven/shared/ledger"
)

func loadImageCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "load-image TAR",
		Short: "Put a container image on every node, present and future",
		Long: `Put the images of a Docker or OCI archive on every node. Nodes added later get
them too, and garbage collection leaves them alone. The archive may be compressed
with gzip, bzip2, xz or zstd.`,
		Example: "  docker save example.com/app:v1 -o app.tar\n  coven load-image app.tar",
		Args:    needs(1, 1),
	}
	waits := addWaitFlags(cmd)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, args []string) error {
		o, err := m.ObserveLive(cmd.Context())
		if err != nil {
			return err
		}
		names, err := images.Load(cmd.Context(), m, args[0], env.board)
		if err != nil {
			return err
		}
		if err := env.await(cmd.Context(), m, waits, wait.Goal{Units: working(o)}); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Loaded", strings.Join(names, ", "))
		return nil
	})
	return cmd
}

func unloadImageCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unload-image IMAGE...",
		Short: "Take a loaded image off every node",
		Long: `Take images that "coven load-image" loaded off every node. Containers that run
them go on, but cannot start again unless a registry has the image.`,
		Example: "  coven unload-image example.com/app:v1",
		Args:    needs(1, -1),
	}
	noPrompt, waits := addNoPrompt(cmd), addWaitFlags(cmd)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, args []string) error {
		o, err := m.ObserveLive(cmd.Context())
		if err != nil {
			return err
		}
		names, err := images.Find(o.View.Spec.Images, args)
		if err != nil {
			return err
		}
		listed := strings.Join(names, ", ")
		if !*noPrompt {
			if err := confirm(cmd, "This deletes "+listed+" from every node. Continue? [y/N] ", "y", "yes"); err != nil {
				return err
			}
		}
		if _, err := m.Propose(cmd.Context(), ledger.Proposal{Unload: names}); err != nil {
			return err
		}
		if err := env.await(cmd.Context(), m, waits, wait.Goal{Units: working(o)}); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Unloaded", listed)
		return nil
	})
	return cmd
}
