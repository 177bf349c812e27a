package command

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

func commandOn(t *testing.T, in io.Reader) *cobra.Command {
	cmd := &cobra.Command{}
	cmd.SetContext(t.Context())
	cmd.SetIn(in)
	cmd.SetErr(io.Discard)
	return cmd
}

func TestPassphraseComesFromAFileOrTheEnvironment(t *testing.T) {
	file := filepath.Join(t.TempDir(), "passphrase")
	if err := os.WriteFile(file, []byte("filed\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ file, variable, want string }{{file, "set", "filed"}, {"", "set", "set"}, {"", "", ""}} {
		t.Setenv(passphraseVariable, c.variable)
		got, err := (&passphraseSource{c.file}).read(commandOn(t, strings.NewReader("piped\n")), true)
		if string(got) != c.want || (err != nil) != (c.want == "") || os.Getenv(passphraseVariable) != "" {
			t.Errorf("%+v: got %q, %v, and the variable is %q", c, got, err, os.Getenv(passphraseVariable))
		}
	}
}

func TestNewPassphraseIsTypedTwiceUnseen(t *testing.T) {
	t.Setenv(passphraseVariable, "")
	for typed, agree := range map[string]bool{"sesame\nsesame\n": true, "sesame\nbarley\n": false} {
		keyboard, terminal, err := pty.Open()
		if err != nil {
			t.Fatal(err)
		}
		fd := int(terminal.Fd())
		go func() {
			for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
				if state, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil && state.Lflag&unix.ECHO == 0 {
					break
				}
			}
			_, _ = keyboard.WriteString(typed)
		}()
		got, err := new(passphraseSource).read(commandOn(t, terminal), true)
		_ = terminal.Close()
		// The read ends with an error once the terminal is closed.
		echo, _ := io.ReadAll(keyboard)
		_ = keyboard.Close()
		if got != "sesame" || (err == nil) != agree || strings.Contains(string(echo), "sesame") {
			t.Errorf("%q: got %q, %v, and the screen shows %q", typed, got, err, echo)
		}
	}
}
