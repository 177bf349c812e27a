package dump

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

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
