// Package command is the command line of coven.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"coven/cli/balancer"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/provider/fleet"
	"coven/cli/provider/local"
	"coven/shared/suggest"
	"coven/shared/version"
)

// The exit statuses, besides 0.
const (
	exitFailed = 1
	exitUsage  = 2
)

// The titles of the groups whose commands change a cluster.
const (
	groupChange = "Change a cluster:"
	groupUpkeep = "Keep it up to date:"
	groupAccess = "Say who has access:"
)

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs coven and returns its exit status.
func Main(args []string) int {
	if len(args) > 0 && args[0] == local.HelperCommand {
		return local.HelperMain(args[1:])
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second interrupt ends the process at once.
	defer context.AfterFunc(ctx, stop)()
	env := &environment{}
	root := rootCommand(env)
	addBuiltins(root)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if exit, passed := err.(*provider.ExitError); passed { //nolint:errorlint // Only "exec" and "ssh" return it bare.
		return exit.Code
	}
	if err == nil {
		return 0
	}
	message := err.Error()
	if ctx.Err() != nil {
		message = strings.ReplaceAll(message, context.Canceled.Error(), "interrupted")
	}
	// Parts of an error come from machines.
	for line := range strings.SplitSeq("ERROR "+message, "\n") {
		fmt.Fprintln(os.Stderr, progress.Printable(strings.ReplaceAll(line, "\t", "  ")))
	}
	if _, usage := errors.AsType[usageError](err); usage || !env.started {
		if cmd.Hidden {
			cmd = root
		}
		fmt.Fprintf(os.Stderr, "See \"%s --help\".\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}

func rootCommand(env *environment) *cobra.Command {
	root := &cobra.Command{
		Use:   "coven",
		Short: "Turn Linux machines into an upstream Kubernetes cluster",
		Long: `Coven turns Linux machines into an upstream Kubernetes cluster, and keeps it one.

Environment:
  COVEN_MODEL    the model to work on; it wins over "coven switch", and -m wins over it
  COVEN_HOME     where models are kept (default ~/.local/share/coven)
  COVEN_CACHE    where payloads and machine images are kept (default ~/.cache/coven)
  COVEN_OFFLINE  1 gives a new model's local machines and VMs no way out of the host
  COVEN_OPERATOR your name in a model that you deploy or take over (default USER@HOST)
  COVEN_PROVIDER_PROJECT
                 the cloud project that a new model's provider is to use

Exit status: 0 done, 1 failed, 2 bad usage.`,
		Example:       "  coven deploy core\n  coven status\n  coven run e2e/0 test",
		Version:       version.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := errors.Join(cmd.ValidateFlagGroups(), model.CheckName(env.modelName), model.CheckOperatorVariable()); err != nil {
				return err
			}
			for _, flag := range []string{"timeout", "wait"} {
				if value, err := cmd.Flags().GetDuration(flag); err == nil && value <= 0 && cmd.Flags().Changed(flag) {
					return fmt.Errorf("--%s is %s; give a time above zero, such as 5m", flag, value)
				}
			}
			env.started, env.board = true, progress.New(cmd.ErrOrStderr())
			if env.home, err = model.DefaultHome(); err != nil {
				return err
			}
			if err := env.chooseModel(cmd); err != nil {
				return err
			}
			return env.unpackPayloadFlag(cmd)
		},
	}
	root.PersistentFlags().StringVarP(&env.modelName, "model", "m", suggest.DefaultModel, "the model to work on, in place of the one that COVEN_MODEL or \"coven switch\" names")
	completeFlag(root, "model", env.completeModels)
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{groupChange, []*cobra.Command{deployCommand(env), configCommand(env), addUnitCommand(env), removeUnitCommand(env), removeApplicationCommand(env), integrateCommand(env), removeRelationCommand(env), loadImageCommand(env), unloadImageCommand(env)}},
		{groupUpkeep, upkeepCommands(env)},
		{"Save and recover it:", recoveryCommands(env)},
		{groupAccess, accessCommands(env)},
		{"Look at it:", []*cobra.Command{statusCommand(env), waitCommand(env), showUnitCommand(env), showStatusLogCommand(env), debugLogCommand(env), dumpCommand(env), monitoringCommand(env)}},
		{"Use it:", []*cobra.Command{runCommand(env), showTaskCommand(env), cancelTaskCommand(env), actionsCommand(env), execCommand(env), sshCommand(env), scpCommand(env), kubeconfigCommand(env), kubectlCommand(env)}},
		{"Models, machines and payloads:", []*cobra.Command{modelsCommand(env), switchCommand(env), destroyModelCommand(env), machinesCommand(env), machineCommand(env), providerCommand(env), payloadCommand(env), importKubeUpCommand(env), versionCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(jujuOnlyCommands()...)
	root.AddCommand(&cobra.Command{
		Use: balancer.Command + " FILE", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			machines := fleet.Open(fleet.Config{Dir: filepath.Dir(args[0])})
			return balancer.Serve(cmd.Context(), args[0], machines.Provider.Traits().Tunnel)
		},
	})
	return root
}

// group is a command that only holds others. cobra would exit 0 on an unknown one.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// needs checks the number of arguments; most is negative for no limit.
func needs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least {
			return fmt.Errorf("too few arguments; the form is: %s %s", cmd.Parent().CommandPath(), cmd.Use)
		}
		if most >= 0 && len(args) > most {
			return fmt.Errorf("unexpected argument %q; the form is: %s %s", args[most], cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}

// addBuiltins adds cobra's own two commands, which by themselves would exit 0 on
// a name that they do not know.
func addBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error { _, _, err := root.Find(args); return err }
		case "completion":
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
}
