package harness

import (
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/term"
)

// Screen is what a running command has printed so far.
type Screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *Screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *Screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// Await waits until each of parts is on the screen.
func (s *Screen) Await(t *testing.T, parts ...string) {
	t.Helper()
	Eventually(t, func() error { return Has(s.String(), parts...) })
}

// UseShell works in "coven ssh" on a terminal, as a person would.
func (m *Model) UseShell(t *testing.T, unit, hostname string) {
	t.Helper()
	cmd := m.Command(t.Context(), "ssh", unit)
	cmd.Env = append(cmd.Env, "TERM=vt100")
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 171})
	Must(t, err)
	defer terminal.Close()
	modes := func() term.State {
		state, err := term.GetState(int(terminal.Fd()))
		Must(t, err)
		return *state
	}
	screen := new(Screen)
	// The copy ends with an error when the terminal closes.
	go func() { _, _ = io.Copy(screen, terminal) }()
	send := func(text string) {
		_, err := terminal.WriteString(text)
		Must(t, err)
	}

	screen.Await(t, "root@"+hostname)
	raw := modes()
	send(`echo "$(id -un) $PWD $TERM $(stty size) $(command -v kubelet)"` + "\n")
	screen.Await(t, "root /root vt100 31 171 /opt/coven/bin/kubelet")
	Must(t, pty.Setsize(terminal, &pty.Winsize{Rows: 42, Cols: 133}))
	Eventually(t, func() error {
		send("stty size\n")
		return Has(screen.String(), "42 133")
	})
	// Ctrl-C ends the program in the foreground, and not the session.
	send("sh -c 'echo sleeping-$((1+1)); exec sleep 1000'\n")
	screen.Await(t, "sleeping-2")
	send("\x03")
	Eventually(t, func() error {
		send("echo awake-$((1+1))\n")
		return Has(screen.String(), "awake-2")
	})
	send("exit 7\n")
	_ = cmd.Wait() // The status is checked next.
	Equal(t, "the exit status", cmd.ProcessState.ExitCode(), 7)
	Equal(t, "the terminal is still raw", modes() == raw, false)
}

// CopyFiles sends a folder to one unit with "coven scp", on to another, and back.
func (m *Model) CopyFiles(t *testing.T, first, second string) {
	t.Helper()
	const name = `it's a "$(file)"`
	content, from, back := strings.Repeat("\x00\xff\r\n", 1<<18), t.TempDir(), t.TempDir()
	Must(t, os.WriteFile(from+"/"+name, []byte(content), 0o600))
	m.Run(t, "scp", "--", "-r", from, first+":sent")
	Equal(t, "the file's owner and mode", m.Run(t, "ssh", first, "stat -c '%U %a' sent/*"), "root 600")
	m.Run(t, "scp", first+":/root/sent/it*", second+":/tmp/")
	m.Run(t, "scp", second+":/tmp/"+name, back)
	got, err := os.ReadFile(back + "/" + name)
	Must(t, err)
	Equal(t, "the file came back whole", string(got) == content, true)
	Contains(t, m.Fail(t, 1, "scp", first+":sent", back), "it is a folder; add -r")
	Contains(t, m.Fail(t, 1, "scp", back+"/"+name, first+":/absent/"), "not a folder")
	m.Run(t, "exec", "--unit", first+","+second, "rm -rf /root/sent /tmp/it*")
}
