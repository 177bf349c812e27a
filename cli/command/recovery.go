package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"coven/cli/model"
	"coven/cli/restore"
	"coven/cli/wait"
	"coven/shared/backup"
	"coven/shared/ledger"
)

func recoveryCommands(env *environment) []*cobra.Command {
	return []*cobra.Command{backupCommand(env), restoreCommand(env), takeoverCommand(env), operatorsCommand(env), removeOperatorCommand(env)}
}

func backupCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup -o FILE",
		Short: "Write all that a restore needs to one encrypted file",
		Long: `Write a snapshot of etcd, the spec and all the cluster's keys to one encrypted file.
The file gets its name only once it is whole and has been read back. It holds no
volume's data and no image.

` + passphraseHelp,
		Example: "  coven backup -o prod.backup\n  coven backup -o nightly.backup --overwrite --passphrase-file ~/.coven-passphrase",
		Args:    needs(0, 0),
	}
	path := cmd.Flags().StringP("output", "o", "", "the `FILE` to write")
	overwrite := cmd.Flags().Bool("overwrite", false, "replace the file if it exists")
	source := addPassphrase(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *path == "" || *path == "-" {
			return usagef("name the file to write with -o FILE")
		}
		return nil
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, _ []string) error {
		if err := backup.CheckFree(*path); err != nil && !*overwrite {
			return fmt.Errorf("%w, or pass --overwrite", err)
		}
		passphrase, err := source.read(cmd, true)
		if err != nil {
			return err
		}
		b, err := restore.Backup(cmd.Context(), m, *path, passphrase, *overwrite)
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Wrote and verified %s: model %s at revision %d, Kubernetes %s\nSHA-256: %s\n",
			b.Path, b.Saved.Model, b.Saved.Spec.Revision, b.Versions.Kubernetes, b.SHA256)
		return nil
	})
	return cmd
}

func restoreCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Rebuild the control plane from a backup, after all masters are lost",
		Long: `Rebuild the control plane from a backup, on new machines. The surviving units rejoin
with their pods running, and each unit whose machine is gone is replaced. Without
-m, the model is the one that the backup names. Writes to the API since the backup
are lost; later changes to units and options are kept, as far as a survivor knows.

The whole file is checked before anything is touched. Running the command again
finishes an interrupted restore.

` + passphraseHelp,
		Example: "  coven restore prod.backup\n  coven restore prod.backup --check",
		Args:    needs(1, 1),
	}
	var r restore.Request
	cmd.Flags().StringVar(&r.Payload, "payload", "", "the `FOLDER` or file of the cluster's payload, if it is not at hand otherwise")
	cmd.Flags().StringVar(&r.Snapshot, "snapshot", "", "a later snapshot `FILE` from a master's disk, to restore with the backup's keys")
	cmd.Flags().BoolVar(&r.Force, "force", false, "stop old masters that still run, and go on though no survivor answers")
	check := cmd.Flags().Bool("check", false, "only read the backup, and say what it holds")
	cmd.MarkFlagsMutuallyExclusive("check", "snapshot")
	machines := addSource(cmd, "a `FILE` with free hosts for the new units, and the survivors if the model's folder is lost").withProvider()
	source, waits := addPassphrase(cmd), addWaitFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if r.Source, err = machines.read(env.home); err != nil {
			return err
		}
		if r.Passphrase, err = source.read(cmd, false); err != nil {
			return err
		}
		if r.Backup, err = backup.Read(args[0], r.Passphrase, io.Discard); err != nil {
			return err
		}
		saved := r.Backup.Saved
		fmt.Fprintf(cmd.OutOrStdout(), "%s is whole: model %s at revision %d, taken %s, Kubernetes %s, payload %.12s\n",
			args[0], saved.Model, saved.Spec.Revision, r.Backup.Taken.Format(time.RFC3339), r.Backup.Versions.Kubernetes, saved.Spec.Payload)
		if r.Model = saved.Model; cmd.Flags().Changed("model") {
			r.Model = env.modelName
		}
		if *check {
			return nil
		}
		if env.chosenBy != "" && env.modelName != r.Model {
			return usagef("the backup is of model %s, but %s names %s; say with -m which model to restore it as", r.Model, env.chosenBy, env.modelName)
		}
		r.Report = cmd.ErrOrStderr()
		m, err := restore.Run(cmd.Context(), env.home, r, env.board)
		if err != nil {
			return err
		}
		o, err := m.Observe(cmd.Context())
		if err != nil {
			return err
		}
		running := func(g ledger.Grant) bool { machine, _ := o.Machine(g.Machine); return machine.Running }
		err = env.await(cmd.Context(), m, waits, wait.Goal{Units: running})
		if cmd.Context().Err() != nil {
			return err
		}
		if err == nil && !waits.noWait {
			fmt.Fprintf(cmd.OutOrStdout(), "Model %s is restored.\n", m.Name)
		}
		// The rest is the agents' work, so a later restore must not pass for this one.
		return errors.Join(err, restore.End(m))
	}
	return cmd
}

const (
	passphraseVariable = "COVEN_PASSPHRASE"
	passphraseHelp     = "The passphrase comes from --passphrase-file, or else from " + passphraseVariable + ", or\nelse from the terminal."
)

// passphraseSource is the flag. There is none for the passphrase itself, since every user sees arguments.
type passphraseSource struct{ file string }

func addPassphrase(cmd *cobra.Command) *passphraseSource {
	s := &passphraseSource{}
	cmd.Flags().StringVar(&s.file, "passphrase-file", "", "a `FILE` that holds the passphrase on one line")
	return s
}

// read has a new passphrase typed twice.
func (s *passphraseSource) read(cmd *cobra.Command, isNew bool) (string, error) {
	text := os.Getenv(passphraseVariable)
	// The programs that coven starts have no use for it.
	if err := os.Unsetenv(passphraseVariable); err != nil {
		return "", err
	}
	if s.file != "" {
		return backup.ReadPassphrase(s.file)
	}
	if text != "" {
		return text, nil
	}
	in, ok := cmd.InOrStdin().(*os.File)
	if !ok || !term.IsTerminal(int(in.Fd())) {
		return "", usagef("there is no terminal to ask for the passphrase on; pass --passphrase-file, or set %s", passphraseVariable)
	}
	text, err := askUnseen(cmd, int(in.Fd()), "Passphrase: ")
	if err != nil || !isNew {
		return text, err
	}
	again, err := askUnseen(cmd, int(in.Fd()), "The same again: ")
	if err == nil && again != text {
		err = errors.New("the passphrases differ, so nothing was written")
	}
	return text, err
}

func askUnseen(cmd *cobra.Command, terminal int, prompt string) (string, error) {
	before, err := term.GetState(terminal)
	if err != nil {
		return "", err
	}
	fmt.Fprint(cmd.ErrOrStderr(), prompt)
	defer fmt.Fprintln(cmd.ErrOrStderr())
	var typed []byte
	ended := make(chan error, 1)
	go func() {
		var err error
		typed, err = term.ReadPassword(terminal)
		ended <- err
	}()
	select {
	case <-cmd.Context().Done():
		// An interrupt would leave the terminal with no echo.
		return "", errors.Join(cmd.Context().Err(), term.Restore(terminal, before))
	case err := <-ended:
		if err == nil && len(typed) == 0 {
			err = errors.New("the passphrase is empty")
		}
		return string(typed), err
	}
}
