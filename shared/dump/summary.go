package dump

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// maxListed bounds what one unit, or the cluster, adds to a section.
const maxListed = 40

func describe(s relation.Status) string {
	text := string(s.State)
	if s.Phase != "" {
		text += " in " + s.Phase
	}
	if s.Message != "" {
		text += ": " + s.Message
	}
	return text
}

// describeConditions formats the faults and warnings of a unit or an application, each with its code.
func describeConditions(name string, conditions health.List) (lines []string) {
	for _, c := range conditions.Faults() {
		lines = append(lines, fmt.Sprintf("%s is %s [%s]", name, describe(relation.StatusOf(health.List{c}, "")), c.Code))
	}
	for _, c := range conditions.Warnings() {
		lines = append(lines, fmt.Sprintf("%s: %v [%s]", name, c, c.Code))
	}
	return lines
}

// problems is what the ledger and the records show to be wrong.
func (m Model) problems() (lines []string) {
	if h, halted := m.View.Halted(); halted && !m.View.IsRevoked(h.Unit) {
		lines = append(lines, ledger.HaltAdvice(m.View.Ledger, h))
	}
	for _, g := range m.View.Grants {
		r, heard := m.View.Records[g.Unit]
		switch {
		case !heard:
			lines = append(lines, fmt.Sprintf("%s has not been heard from", g.Unit))
		case m.Lost(g.Unit):
			lines = append(lines, fmt.Sprintf("%s is lost; it was last %s", g.Unit, describe(r.Status)))
		default:
			lines = append(lines, describeConditions(string(g.Unit), r.Health())...)
		}
		if !g.Alive() {
			lines = append(lines, fmt.Sprintf("%s is leaving: %s", g.Unit, m.View.Departure(g.Unit, m.Lost)))
		}
	}
	for _, app := range slices.Sorted(maps.Keys(m.View.Spec.Applications)) {
		lines = append(lines, describeConditions(app, m.View.ApplicationHealth(app, m.Lost))...)
	}
	return append(lines, m.View.Warnings()...)
}

func prefixLines(prefix string, items []string) (lines []string) {
	for _, item := range items[:min(len(items), maxListed)] {
		lines = append(lines, prefix+item)
	}
	if len(items) > maxListed {
		lines = append(lines, fmt.Sprintf("%sand %d more", prefix, len(items)-maxListed))
	}
	return lines
}

func (f *Folder) summary(m Model, r *Redactor, now time.Time) string {
	wrong, gaps := m.problems(), slices.Sorted(slices.Values(f.gaps))
	var cuts, units []string
	for _, unit := range slices.SortedFunc(maps.Keys(f.reports), ledger.Unit.Compare) {
		prefix, report := string(unit)+": ", f.reports[unit]
		wrong = append(wrong, prefixLines(prefix, report.Machine.Problems)...)
		gaps, cuts = append(gaps, prefixLines(prefix, report.Gaps)...), append(cuts, prefixLines(prefix, report.Cuts)...)
	}
	if f.cluster != nil {
		wrong = append(wrong, prefixLines("", f.cluster.Problems)...)
	} else {
		gaps = append(gaps, "Events, nodes and pods: no master in this dump had them from the Kubernetes API")
	}
	if f.timeline.dropped > 0 {
		cuts = append(cuts, fmt.Sprintf("%s lacks its oldest %d entries; the units' journals have them", TimelineFile, f.timeline.dropped))
	}
	for _, g := range m.View.Grants {
		state := describe(m.View.Records[g.Unit].Status)
		if m.Lost(g.Unit) {
			state = "lost"
		}
		if _, collected := f.reports[g.Unit]; !collected {
			state += " (not in this dump)"
		}
		units = append(units, fmt.Sprintf("%s at %s: %s", g.Unit, g.Address, state))
	}
	if wrong == nil {
		wrong = []string{"nothing was found"}
	}
	var text strings.Builder
	fmt.Fprintf(&text, "Model %s, revision %d, at %s\n", m.View.Model, m.View.Spec.Revision, now.UTC().Format(time.RFC3339))
	for _, section := range []struct {
		title string
		lines []string
	}{{"What is wrong", wrong}, {"Not collected", gaps}, {"Truncated", cuts}, {"Units", units}} {
		if len(section.lines) > 0 {
			fmt.Fprintf(&text, "\n%s:\n", section.title)
		}
		for _, line := range section.lines {
			fmt.Fprintf(&text, "  %s\n", oneLine(r.Text(line)))
		}
	}
	return text.String()
}

const (
	timeLayout  = "2006-01-02T15:04:05.000000Z"
	maxTimeline = 200_000
)

// timeline keeps the newest entries of all sources.
type timeline struct {
	entries []Entry
	dropped int
}

func (t *timeline) add(prefix string, entries []Entry) {
	for _, e := range entries {
		t.entries = append(t.entries, Entry{e.Time, prefix + e.Source, e.Text})
	}
	if len(t.entries) > maxTimeline {
		t.sort()
		extra := len(t.entries) - maxTimeline
		t.entries, t.dropped = slices.Delete(t.entries, 0, extra), t.dropped+extra
	}
}

func (t *timeline) sort() {
	slices.SortStableFunc(t.entries, func(a, b Entry) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Source, b.Source)) })
}

func (t *timeline) render() string {
	t.sort()
	var text strings.Builder
	for _, e := range t.entries {
		text.WriteString(e.Time.UTC().Format(timeLayout) + " " + oneLine(e.Source+": "+e.Text) + "\n")
	}
	return text.String()
}

// oneLine replaces control characters, so that a machine's text cannot forge a line or send terminal escapes.
func oneLine(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text))
}
