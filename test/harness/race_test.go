package harness

import (
	"slices"
	"testing"
)

func TestRaceReports(t *testing.T) {
	const (
		rule  = "==================\n"
		whole = "WARNING: DATA RACE\nWrite at 0x00c0 by goroutine 7:\n  main.f()\n"
		cut   = "WARNING: DATA RACE\nRead at"
		line  = "level=INFO msg=started\n"
	)
	for log, want := range map[string][]string{
		line:                              nil,
		line + rule + whole + rule + line: {whole},
		rule + whole + rule + line + rule + whole + rule + rule + cut: {whole, cut},
	} {
		if got := raceReports(log); !slices.Equal(got, want) {
			t.Errorf("in %q: got %q, want %q", log, got, want)
		}
	}
}
