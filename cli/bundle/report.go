package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxNotes is the most faults, or warnings, that are listed.
	maxNotes = 100
	// maxNoteBytes keeps a huge value from flooding the terminal.
	maxNoteBytes = 600
	// maxRepeats is the most further lines that a repeated warning lists.
	maxRepeats = 12
)

// cephKey matches a Ceph key, so that no message quotes one. A typo can put a key into
// a name (no space after the colon) or into the value of another option.
var cephKey = regexp.MustCompile(`A[Qg][A-D][A-Za-z0-9+/]{35,}=*`)

// position is a line of an input file. Line 0 stands for the whole file.
type position struct {
	// order is 0 for the bundle and counts the overlays from 1.
	order int
	file  string
	line  int
}

func (p position) String() string {
	if p.line == 0 {
		return p.file
	}
	return fmt.Sprintf("%s:%d", p.file, p.line)
}

func (p position) onLine(line int) position {
	p.line = line
	return p
}

func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(p.order, q.order), cmp.Compare(p.line, q.line))
}

// later picks the place to blame for two values that do not fit together.
func later(p, q position) position {
	if p.compare(q) < 0 {
		return q
	}
	return p
}

// note is a fault or a warning.
type note struct {
	at   position
	text string
}

func newNote(at position, format string, args ...any) note {
	text := strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", `\n`)
	text = cephKey.ReplaceAllString(text, "(a secret)")
	if len(text) > maxNoteBytes {
		// The cause is at the start and the fix at the end.
		text = strings.ToValidUTF8(text[:maxNoteBytes/2]+"…"+text[len(text)-maxNoteBytes/2:], "")
	}
	return note{at: at, text: text}
}

// report collects what the user is told.
type report struct {
	faults   []note
	warnings []note
}

func (r *report) fault(at position, format string, args ...any) {
	r.faults = append(r.faults, newNote(at, format, args...))
}

func (r *report) warn(at position, format string, args ...any) {
	r.warnings = append(r.warnings, newNote(at, format, args...))
}

// tooManyFaults reports that there are far more faults than will be listed. Steps that
// search for similar names stop then, since that search is slow.
func (r *report) tooManyFaults() bool { return len(r.faults) > 10*maxNotes }

func (r *report) err() error {
	if len(r.faults) == 0 {
		return nil
	}
	return errors.New(strings.Join(lines(inOrder(r.faults), "faults"), "\n"))
}

func (r *report) warningLines() []string { return lines(foldRepeats(inOrder(r.warnings)), "warnings") }

// inOrder puts notes in reading order, each once however often an alias repeats it.
func inOrder(notes []note) []note {
	return slices.Compact(slices.SortedFunc(slices.Values(notes), func(a, b note) int {
		return cmp.Or(a.at.compare(b.at), strings.Compare(a.text, b.text))
	}))
}

// foldRepeats lists each text once for a file, followed by the other lines that it applies to.
// A published bundle repeats the same unused keys in every application.
func foldRepeats(notes []note) []note {
	var firsts []note
	repeats := map[note][]string{}
	for _, n := range notes {
		key := note{n.at.onLine(0), n.text}
		if _, seen := repeats[key]; seen {
			repeats[key] = append(repeats[key], strconv.Itoa(n.at.line))
		} else {
			repeats[key], firsts = nil, append(firsts, n)
		}
	}
	for i, n := range firsts {
		switch others := repeats[note{n.at.onLine(0), n.text}]; {
		case len(others) > maxRepeats:
			firsts[i].text += fmt.Sprintf(" (also on %d more lines)", len(others))
		case len(others) > 1:
			firsts[i].text += " (also on lines " + strings.Join(others, ", ") + ")"
		case len(others) == 1:
			firsts[i].text += " (also on line " + others[0] + ")"
		}
	}
	return firsts
}

func lines(notes []note, kind string) []string {
	var lines []string
	for i, n := range notes {
		if i == maxNotes {
			return append(lines, fmt.Sprintf("%s: at least %d more %s from here on", n.at, len(notes)-i, kind))
		}
		lines = append(lines, fmt.Sprintf("%s: %s", n.at, n.text))
	}
	return lines
}
