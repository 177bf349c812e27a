package command

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"coven/cli/restore"
	"coven/cli/wait"
	"coven/shared/backup"
	"coven/shared/ledger"
)

func recoveryCommands(env *environment) []*cobra.Command {
	return []*cobra.Command{backupCommand(env), backupsCommand(env), restoreCommand(env), rejoinCommand(env), takeoverCommand(env)}
}

func restoreCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE|URL",
		Short: "Rebuild the control plane from a backup, after all masters are lost",
		Long: `Rebuild the control plane from a backup, on new machines. The surviving units rejoin
with their pods running, and each unit whose machine is gone is replaced. Without
-m, the model is the one that the backup names. Writes to the API since the backup
are lost; later changes to units and options are kept, as far as a survivor knows.

The whole file is checked before anything is touched. Running the command again
finishes an interrupted restore.

The backup is a file, - for standard input, or an s3:// URL. A destination's URL or
folder means the newest backup there. A scheduled backup needs --identity-file.

` + passphraseHelp + "\n\n" + storeHelp,
		Example: "  coven restore prod.backup\n  coven restore prod.backup --check\n" +
			"  coven restore 's3://backups/prod?endpoint=https://s3.example.com' --identity-file key.txt --credentials-file s3.keys",
		Args: needs(1, 1),
	}
	var r restore.Request
	cmd.Flags().StringVar(&r.Payload, "payload", "", "the `FOLDER` or file of the cluster's payload, if it is not at hand otherwise")
	cmd.Flags().StringVar(&r.Snapshot, "snapshot", "", "a later snapshot `FILE` from a master's disk, to restore with the backup's keys")
	cmd.Flags().BoolVar(&r.Force, "force", false, "stop old masters that still run, and go on though no survivor answers")
	check := cmd.Flags().Bool("check", false, "only read the backup, and say what it holds")
	cmd.MarkFlagsMutuallyExclusive("check", "snapshot")
	machines := addSource(cmd, "a `FILE` with free hosts for the new units, and the survivors if the model's folder is lost").withProvider()
	source, waits := addBackupFlags(cmd), addWaitFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if r.Source, err = machines.read(env.home); err != nil {
			return err
		}
		if r.Backup, err = source.read(cmd, env, args[0], !*check); err != nil {
			return err
		}
		defer r.Backup.Discard()
		saved := r.Backup.Saved
		fmt.Fprintf(cmd.OutOrStdout(), "Backup %s is whole: model %s at revision %d, taken %s, Kubernetes %s, payload %.12s\n",
			r.Backup.Path, saved.Model, saved.Spec.Revision, r.Backup.Taken.Format(time.RFC3339), r.Backup.Versions.Kubernetes, saved.Spec.Payload)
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
			// The restore has admitted a new folder's key with no name.
			if self, _ := ledger.OperatorWith(m.Ledger(), m.Operator()); self.Serial != 0 && self.Unnamed() {
				introduce(cmd, env, m, "")
			}
		}
		// The rest is the agents' work, so a later restore must not pass for this one.
		return errors.Join(err, restore.End(m))
	}
	return cmd
}

// backupFlags say how to reach a backup, and how to open it.
type backupFlags struct {
	passphrase   *passphraseSource
	store        *storeFlags
	identityFile string
}

func addBackupFlags(cmd *cobra.Command) *backupFlags {
	f := &backupFlags{passphrase: addPassphrase(cmd), store: addStoreFlags(cmd)}
	cmd.Flags().StringVarP(&f.identityFile, "identity-file", "i", "", "a `FILE` with the private age key of one of a scheduled backup's recipients")
	cmd.MarkFlagsMutuallyExclusive("identity-file", "passphrase-file")
	return f
}

// read checks the backup that arg names. With keep, the result can be restored.
func (f *backupFlags) read(cmd *cobra.Command, env *environment, arg string, keep bool) (saved restore.Saved, err error) {
	source := restore.Source{Stdin: cmd.InOrStdin()}
	if cmd.Flags().Changed("model") || env.chosenBy != "" {
		source.Model = env.modelName
	}
	if arg != standardStream {
		source.Location, source.Store, err = f.store.read(arg)
	} else if isTerminal(source.Stdin) {
		err = usagef("standard input is a terminal; pipe the backup in, or name its file")
	}
	if err != nil {
		return saved, err
	}
	source.Key = backup.AskPassphrase(func() (backup.Passphrase, error) { return f.passphrase.read(cmd, false) })
	if f.identityFile != "" {
		if source.Key, err = backup.ReadIdentities(f.identityFile); err != nil {
			return saved, err
		}
	}
	saved, err = source.Read(cmd.Context(), env.home, keep)
	switch {
	case errors.Is(err, backup.ErrNeedsIdentity):
		err = fmt.Errorf("%w; pass --identity-file", err)
	case errors.Is(err, backup.ErrNeedsPassphrase):
		err = fmt.Errorf("%w; leave out --identity-file", err)
	}
	return saved, errors.Join(err, os.Unsetenv(passphraseVariable))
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
func (s *passphraseSource) read(cmd *cobra.Command, isNew bool) (backup.Passphrase, error) {
	text := os.Getenv(passphraseVariable)
	// The programs that coven starts have no use for it.
	if err := os.Unsetenv(passphraseVariable); err != nil {
		return "", err
	}
	if s.file != "" {
		return backup.ReadPassphrase(s.file)
	}
	if text != "" {
		return backup.Passphrase(text), nil
	}
	in, ok := cmd.InOrStdin().(*os.File)
	if !ok || !term.IsTerminal(int(in.Fd())) {
		return "", usagef("there is no terminal to ask for the passphrase on; pass --passphrase-file, or set %s", passphraseVariable)
	}
	text, err := askUnseen(cmd, int(in.Fd()), "Passphrase: ")
	if err != nil || !isNew {
		return backup.Passphrase(text), err
	}
	again, err := askUnseen(cmd, int(in.Fd()), "The same again: ")
	if err == nil && again != text {
		err = errors.New("the passphrases differ, so nothing was written")
	}
	return backup.Passphrase(text), err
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
