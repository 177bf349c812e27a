package command

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"coven/cli/access"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/shared/host"
)

func sshCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ssh UNIT|MACHINE [COMMAND]...",
		Short: "Open a shell as root on a unit's machine",
		Long: `Open a shell as root on a unit's machine, or have it run a command and exit with its
status. As with ssh, the command's words are joined into one line for the shell.
A host is reached as the model reaches it, and a local machine needs no sshd.`,
		Example:           "  coven ssh worker/0\n  coven ssh master/leader journalctl -u kubelet -n 20",
		ValidArgsFunction: env.completeUnits,
		Args: cobra.MatchAll(needs(1, -1), func(_ *cobra.Command, args []string) error {
			if len(args) > 1 && args[1] != "--" && strings.HasPrefix(args[1], "-") {
				return fmt.Errorf("cannot take %s after the target; put coven's flags before it, and OpenSSH's options in ~/.ssh/config", args[1])
			}
			return nil
		}),
	}
	pty := cmd.Flags().Bool("pty", true, "give the command a terminal, if the input and the output are one")
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = env.inMachines(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		id, err := machineToEnter(o, args[0])
		if err != nil {
			return err
		}
		words, shell := args[1:], []string{"bash"}
		if len(words) > 0 && words[0] == "--" {
			words = words[1:]
		}
		if len(words) > 0 {
			shell = shellLine(strings.Join(words, " "))
		}
		shell = append([]string{"env", "--chdir=" + access.RootHome, "PATH=" + host.SearchPath}, shell...)
		if *pty && term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) {
			return m.Machines.Attach(cmd.Context(), id, shell, os.Stdin, os.Stdout)
		}
		return m.Machines.Exec(cmd.Context(), id, withStreams(cmd, shell))
	})
	return cmd
}

// machineToEnter reads a target of ssh or scp, before which Juju allows a user's name.
func machineToEnter(o model.Observation, target string) (string, error) {
	if user, rest, named := strings.Cut(target, "@"); named && user != "root" {
		return "", usagef("coven works on machines as root, and not as %s; write just %s", user, rest)
	}
	return o.ResolveMachine(strings.TrimPrefix(target, "root@"))
}

func scpCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scp SOURCE... DESTINATION",
		Short: "Copy files to and from machines",
		Long: `Copy files to, from or between machines, as root there. Write a path on a machine as
UNIT:PATH or MACHINE:PATH; a source may have wildcards. As with scp, links are
followed, a new file gets its source's mode, and an existing one is overwritten.`,
		Example: "  coven scp notes.txt worker/0:/tmp/\n  coven scp -r master/0:/etc/kubernetes/manifests .\n  coven scp 'worker/0:/var/log/*.log' logs/",
	}
	recursive := cmd.Flags().BoolP("recursive", "r", false, "copy folders too")
	var places []access.Place
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		// Juju's form is "scp -- -r SOURCE DESTINATION".
		if len(args) > 0 && args[0] == "-r" {
			*recursive, args = true, args[1:]
		}
		if err := needs(2, -1)(cmd, args); err != nil {
			return err
		}
		places = nil
		for _, arg := range args {
			if arg == "" || strings.HasPrefix(arg, "-") {
				return fmt.Errorf("cannot take %q; of scp's options there is only -r, and a file of such a name is written as ./NAME", arg)
			}
			places = append(places, access.ParsePlace(arg))
		}
		if !slices.ContainsFunc(places, func(p access.Place) bool { return p.Target != "" }) {
			return errors.New("no path is on a machine; write one as UNIT:PATH, like worker/0:/tmp/")
		}
		return nil
	}
	cmd.RunE = env.inMachines(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) (err error) {
		for i, p := range places {
			if p.Target == "" {
				continue
			}
			if places[i].Machine, err = machineToEnter(o, p.Target); err != nil {
				return err
			}
		}
		copier := access.Copier{Machines: m.Machines, Recursive: *recursive, Warn: func(text string) { env.board.Note("WARNING " + progress.Printable(text)) }}
		return copier.Copy(cmd.Context(), places[:len(places)-1], places[len(places)-1])
	})
	return cmd
}
