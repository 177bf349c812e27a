package harness

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"coven/cli/provider"
	"coven/test/source"
)

// NewWithRaceDetector is New for agents that are built with the race detector. The test fails if
// one reports a data race in its machine's journal, even on a machine that is later killed or removed.
func NewWithRaceDetector(t *testing.T) *Model {
	t.Helper()
	// coven deploys the agents that are beside it.
	programs := t.TempDir()
	coven := source.Go("build", "-ldflags=-w", "-o", filepath.Join(programs, "coven"), "./cli")
	agents := source.Go("build", "-race", "-ldflags=-w", "-o", programs, "./master-agent", "./worker-agent", "./e2e-agent")
	agents.Env = append(agents.Env, "CGO_ENABLED=1")
	for _, cmd := range []*exec.Cmd{coven, agents} {
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	m := New(t)
	m.Programs = programs
	journals := map[string]*Screen{}
	var wg sync.WaitGroup
	wg.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(time.Second) {
			// There is no list until the deploy has begun.
			machines, _ := m.Machines().Machines(t.Context())
			for _, machine := range machines {
				if journals[machine.ID] == nil {
					journal := new(Screen)
					journals[machine.ID] = journal
					wg.Go(func() { m.followJournal(t.Context(), machine.ID, journal) })
				}
			}
		}
	})
	t.Cleanup(func() {
		wg.Wait()
		for id, journal := range journals {
			// This has the last lines of a machine that still runs.
			text := journal.String() + m.TrySh(id, "journalctl --merge -o cat").Stdout
			if !strings.Contains(text, "level=INFO") {
				t.Errorf("no agent's log was read from machine %s, so a race would not show", id)
			}
			for _, report := range raceReports(text) {
				t.Errorf("on machine %s: %s", id, report)
			}
		}
	})
	return m
}

// followJournal copies a machine's journal until ctx ends. It starts over after each boot.
func (m *Model) followJournal(ctx context.Context, id string, to io.Writer) {
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		// It fails while the machine is down, and once it is removed.
		_ = m.Machines().Exec(ctx, id, provider.Command{Args: []string{"journalctl", "--merge", "--follow", "--no-tail", "-o", "cat"}, Stdout: to, Stderr: io.Discard})
		fmt.Fprintln(to)
	}
}

// raceReports picks the race detector's reports from a log, each once.
func raceReports(log string) (reports []string) {
	const start, end = "WARNING: DATA RACE", "=================="
	for _, rest := range strings.Split(log, start)[1:] {
		if trace, _, _ := strings.Cut(rest, end); !slices.Contains(reports, start+trace) {
			reports = append(reports, start+trace)
		}
	}
	return reports
}
