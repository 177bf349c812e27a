package command

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"coven/shared/backup"
)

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
