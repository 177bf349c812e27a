package command

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"coven/cli/bundle"
	"coven/cli/model"
	"coven/cli/provider"
	"coven/cli/provider/fleet"
	"coven/cli/provider/plugin"
	"coven/cli/provider/remote"
)

// source is the flags that say where machines come from.
type source struct {
	cmd   *cobra.Command
	given provider.Source
	hosts string
}

func addSource(cmd *cobra.Command, hosts string) *source {
	s := &source{cmd: cmd}
	cmd.Flags().StringVar(&s.hosts, "hosts", "", hosts)
	cmd.Flags().StringVar(&s.given.SSHConfig, "ssh-config", "", "a `FILE` for ssh to read in place of ~/.ssh/config; the model remembers it")
	cmd.Flags().BoolVar(&s.given.AcceptNew, "accept-new-host-keys", false, "trust hosts that known_hosts does not list yet, and add them to it")
	return s
}

func (s *source) withProvider() *source {
	s.cmd.Flags().StringVar(&s.given.Provider, "provider", "", "what makes a new model's machines: local (the default), ssh, or the `NAME` of a program "+plugin.Prefix+"NAME")
	return s
}

func (s *source) read(home model.Home) (given provider.Source, err error) {
	given = s.given
	if err := fleet.CheckName(given.Provider, home.Artifacts.Programs); err != nil {
		return given, usageError{err}
	}
	if given.SSHConfig != "" {
		if _, err := os.Stat(given.SSHConfig); err != nil {
			return given, fmt.Errorf("cannot read --ssh-config: %w", err)
		}
		if given.SSHConfig, err = filepath.Abs(given.SSHConfig); err != nil {
			return given, err
		}
	}
	if s.cmd.Flags().Changed("hosts") {
		given.Hosts, err = remote.ReadHosts(s.hosts)
	}
	return given, err
}

func providerCommand(env *environment) *cobra.Command {
	test := &cobra.Command{
		Use:   "test NAME",
		Short: "Hold a provider's program to the contract",
		Long: `Hold the program coven-provider-NAME to the contract. This makes two real machines,
which a cloud charges for, logs in to them, and destroys them.`,
		Example: "  coven provider test qemu --constraints 'cores=1 mem=1G'",
		Args:    needs(1, 1),
	}
	text := test.Flags().String("constraints", "cores=2 mem=2G root-disk=8G", "the size of the machines, as in a bundle")
	test.RunE = func(cmd *cobra.Command, args []string) error {
		constraints, err := bundle.ParseConstraints(*text)
		if err != nil {
			return usagef("--constraints: %v", err)
		}
		if _, err := plugin.Find(args[0], env.home.Artifacts.Programs); err != nil {
			return usageError{err}
		}
		if err := os.MkdirAll(env.home.Dir, 0o700); err != nil {
			return err
		}
		// The folder stays only if machines do.
		dir, err := os.MkdirTemp(env.home.Dir, "provider-test-")
		if err != nil {
			return err
		}
		config := remote.Config{Model: "contract", Dir: dir, Programs: env.home.Artifacts.Programs, Provider: args[0], Offline: env.home.Offline}
		err = remote.Verify(cmd.Context(), config, constraints, func(rule string) { fmt.Fprintln(cmd.OutOrStdout(), "ok", rule) })
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "%s%s keeps the contract.\n", plugin.Prefix, args[0])
		}
		return err
	}
	cmd := group("provider", "Test a program that makes machines", test)
	cmd.Example = "  coven provider test qemu"
	return cmd
}
