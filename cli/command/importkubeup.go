package command

import (
	"fmt"
	"os"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"coven/cli/bundle/kubeup"
)

func importKubeUpCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import-kube-up",
		Short: "Translate the environment of a kube-up job into a bundle",
		Long: `Translate the environment of a job for Kubernetes' cluster/kube-up.sh into a
bundle. What is not translated is listed, with the reason, on standard error and
at the top of the bundle. An env file is read as text, and never run.`,
		Example: "  NUM_NODES=2 KUBE_FEATURE_GATES=AllBeta=true coven import-kube-up\n  coven import-kube-up --env-file job.env -o job.yaml",
		Args:    needs(0, 0),
		// It needs no home, and so works under "env -i".
		PersistentPreRun: func(*cobra.Command, []string) { env.started = true },
	}
	envFile := cmd.Flags().String("env-file", "", "a `FILE` of NAME=VALUE lines, in place of this process's environment")
	output := cmd.Flags().StringP("output", "o", "", "the `FILE` to write, in place of standard output")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		job := kubeup.FromEnviron(os.Environ())
		if cmd.Flags().Changed("env-file") {
			if job, err = kubeup.ReadFile(*envFile); err != nil {
				return err
			}
		}
		t, err := kubeup.Translate(job)
		if err != nil {
			return err
		}
		if len(job) == 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), "WARNING the job sets no variable of kube-up's, so the bundle has only defaults")
		}
		if len(t.Notes) > 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), kubeup.NotesTitle)
		}
		for _, note := range t.Notes {
			fmt.Fprintln(cmd.ErrOrStderr(), "  "+note)
		}
		if *output == "" || *output == "-" {
			_, err = cmd.OutOrStdout().Write(t.Bundle)
			return err
		}
		return writeBundle(*output, *envFile, t.Bundle)
	}
	return cmd
}

// writeBundle keeps the file private, since a job's flags may hold secrets.
func writeBundle(path, source string, bundle []byte) error {
	write := func() error { return renameio.WriteFile(path, bundle, 0o600) }
	if old, err := os.Stat(path); err == nil {
		if from, err := os.Stat(source); err == nil && os.SameFile(old, from) {
			return usagef("the bundle would replace the env file; give -o another name")
		}
		// A rename would replace a device or a pipe.
		if !old.Mode().IsRegular() {
			write = func() error { return os.WriteFile(path, bundle, 0o600) }
		}
	}
	if err := write(); err != nil {
		return fmt.Errorf("cannot write the bundle to %s: %w", path, err)
	}
	return nil
}
