// Package progress shows how several things advance: as lines that change in
// place on a terminal, and as a plain log anywhere else.
package progress

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/term"
)

// Board shows one line for each name. It is safe for concurrent use.
type Board struct {
	out   io.Writer
	start time.Time
	// size is that of the terminal; nil if there is none.
	size func() (columns, rows int)

	mu    sync.Mutex
	lines []line
	drawn int
}

type line struct {
	name, text string
	at         time.Duration
}

// New makes a board that writes to out.
func New(out io.Writer) *Board {
	b := &Board{out: out, start: time.Now()}
	if f, ok := out.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		b.size = func() (int, int) {
			if columns, rows, err := term.GetSize(int(f.Fd())); err == nil && columns > 1 && rows > 1 {
				return columns, rows
			}
			return 80, 24
		}
	}
	return b
}

// Live reports whether lines change in place, so that frequent updates cost nothing.
func (b *Board) Live() bool { return b.size != nil }

// Set shows text as the state of name.
func (b *Board) Set(name, text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := line{name, Printable(text), time.Since(b.start)}
	switch i := slices.IndexFunc(b.lines, func(l line) bool { return l.name == name }); {
	case i < 0:
		b.lines = append(b.lines, l)
	case b.lines[i].text == l.text:
		return
	default:
		b.lines[i] = l
	}
	if b.Live() {
		b.draw()
	} else {
		fmt.Fprintf(b.out, "[%5.1fs] %s: %s\n", l.at.Seconds(), l.name, l.text)
	}
}

// Note prints a line that stays.
func (b *Board) Note(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	fmt.Fprintln(b.out, text)
	b.lines, b.drawn = nil, 0
}

// draw keeps within the terminal: the cursor cannot go back over a line that
// wrapped, or scrolled off the top.
func (b *Board) draw() {
	columns, rows := b.size()
	shown := b.lines
	if len(shown) >= rows {
		shown = slices.SortedFunc(slices.Values(shown), func(a, b line) int { return int(a.at - b.at) })[len(shown)-rows+1:]
	}
	width := 0
	for _, l := range shown {
		width = max(width, len(l.name))
	}
	var frame strings.Builder
	if b.drawn > 0 {
		fmt.Fprintf(&frame, "\x1b[%dA", b.drawn)
	}
	for _, l := range shown {
		fmt.Fprintf(&frame, "\r%.*s\x1b[K\n", columns-1, fmt.Sprintf("%-*s %4.0fs  %s", width, l.name, l.at.Seconds(), l.text))
	}
	b.drawn = len(shown)
	fmt.Fprint(b.out, frame.String())
}

// Printable keeps text that came from a machine from steering the terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// Reporter is told how an operation goes. Board is the one that prints.
type Reporter interface {
	// Set gives the state of a unit or a step.
	Set(name, text string)
	// Note gives a line that stays.
	Note(text string)
	// Live reports whether frequent calls of Set are welcome.
	Live() bool
}

// LineWriter passes each whole line that is not empty to Take, if that is set.
type LineWriter struct {
	Take    func(string)
	pending string
}

func (l *LineWriter) Write(p []byte) (int, error) {
	lines := strings.Split(l.pending+string(p), "\n")
	l.pending = lines[len(lines)-1]
	for _, line := range lines[:len(lines)-1] {
		if l.Take != nil && line != "" {
			l.Take(line)
		}
	}
	return len(p), nil
}
