package progress

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"
)

// untimed hides the elapsed times.
func untimed(text string) string {
	return regexp.MustCompile(`[ \d.]{4,5}s\b`).ReplaceAllString(text, "T")
}

// onTerminal returns what a board writes to a terminal of that size.
func onTerminal(t *testing.T, term string, columns, rows uint16, use func(*Board)) string {
	t.Helper()
	t.Setenv("TERM", term)
	screen, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer screen.Close()
	if err := pty.Setsize(tty, &pty.Winsize{Cols: columns, Rows: rows}); err != nil {
		t.Fatal(err)
	}
	use(New(tty))
	if err := tty.Close(); err != nil {
		t.Fatal(err)
	}
	// A closed terminal ends with an error, not with EOF.
	shown, _ := io.ReadAll(screen)
	return untimed(strings.ReplaceAll(string(shown), "\r\n", "\n"))
}

func TestAPipeGetsALineForEachChange(t *testing.T) {
	var out strings.Builder
	b := New(&out)
	b.Set("a", "one")
	b.Set("a", "one")
	b.Set("b", "one")
	b.Set("a", "\x1b[2Jtwo\nlines")
	b.Note("done")
	if got, want := untimed(out.String()), "[T] a: one\n[T] b: one\n[T] a:  [2Jtwo lines\ndone\n"; got != want || b.Live() {
		t.Errorf("got %q, want %q; live is %t", got, want, b.Live())
	}
}

func TestATerminalIsRedrawnInPlace(t *testing.T) {
	got := onTerminal(t, "xterm", 80, 24, func(b *Board) {
		b.Set("a", "one")
		b.Set("b", "one")
		b.Set("a", "two")
		b.Note("stays")
		b.Set("c", "new")
	})
	want := "\raT  one\x1b[K\n" +
		"\x1b[1A\raT  one\x1b[K\n\rbT  one\x1b[K\n" +
		"\x1b[2A\raT  two\x1b[K\n\rbT  one\x1b[K\n" +
		"stays\n\rcT  new\x1b[K\n"
	if got != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestASmallTerminalGetsTheNewestLinesCut(t *testing.T) {
	got := onTerminal(t, "xterm", 13, 3, func(b *Board) {
		for _, name := range []string{"a", "b", "c"} {
			b.Set(name, "0123456789")
		}
	})
	if want := "\x1b[2A\rbT  012\x1b[K\n\rcT  012\x1b[K\n"; !strings.HasSuffix(got, want) {
		t.Errorf("got %q, want it to end in %q", got, want)
	}
}

func TestADumbTerminalIsAPipe(t *testing.T) {
	if got := onTerminal(t, "dumb", 80, 24, func(b *Board) { b.Set("a", "one") }); got != "[T] a: one\n" {
		t.Errorf("got %q", got)
	}
}
