package phase

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/shared/host"
	"coven/shared/relation"
)

func TestRunStopsAtTheFirstPhaseThatDoesNotPass(t *testing.T) {
	for _, c := range []struct {
		err  error
		want relation.Status
		ran  string
	}{
		{nil, relation.Status{State: relation.Active, Message: "ready"}, "abc"},
		{Waiting("for %s\n", "etcd"), relation.Status{State: relation.Waiting, Phase: "b", Message: "for etcd"}, "ab"},
		{fmt.Errorf("cannot join: %w", Blocked("add %d", 1)), relation.Status{State: relation.Blocked, Phase: "b", Message: "cannot join: add 1"}, "ab"},
		{errors.New("broken"), relation.Status{State: relation.Error, Phase: "b", Message: "broken"}, "ab"},
	} {
		var ran string
		var last error
		p := Pass{Message: "ready", Finished: func(phase string, _ time.Duration, err error) { ran, last = ran+phase, err }}
		got := p.Run(t.Context(), []Phase{step("a", nil), step("b", c.err), step("c", nil)})
		if got != c.want || ran != c.ran || !errors.Is(last, c.err) || StateOf(c.err) != c.want.State {
			t.Errorf("%v: got %+v after %s", c.err, got, ran)
		}
	}
}

func TestADryRunSaysWhatARunDoesAndARepeatDoesNothing(t *testing.T) {
	dir := t.TempDir()
	file := func(name string) host.File { return host.Public(filepath.Join(dir, name), []byte(name)) }
	kept, added, stale := file("kept"), file("added"), file("stale/file")
	if err := errors.Join(kept.Write(), stale.Write()); err != nil {
		t.Fatal(err)
	}
	steps := []Phase{{Name: "files", Run: func(_ context.Context, p *Pass) error {
		return errors.Join(p.Write(kept, added), p.Remove(filepath.Dir(stale.Path), filepath.Join(dir, "absent")))
	}}}
	changes := []string{"files: write " + added.Path, "files: remove " + filepath.Dir(stale.Path)}
	for i, c := range []struct {
		dryRun bool
		want   []string
	}{{true, changes}, {false, changes}, {false, nil}} {
		var said []string
		p := Pass{DryRun: c.dryRun, Announce: func(phase, what string) { said = append(said, phase+": "+what) }}
		status := p.Run(t.Context(), steps)
		if status.State != relation.Active || !slices.Equal(said, c.want) || added.Matches() == c.dryRun || stale.Matches() != c.dryRun {
			t.Errorf("pass %d: got %+v and %q", i, status, said)
		}
	}
}

func TestWriteStopsAtAFailure(t *testing.T) {
	dir := t.TempDir()
	after := host.Public(filepath.Join(dir, "after"), nil)
	p := Pass{Announce: func(string, string) {}}
	err := p.Write(host.Public(filepath.Join(dir, "a"), nil), host.Public(filepath.Join(dir, "a", "b"), nil), after)
	if err == nil || !strings.Contains(err.Error(), "cannot write") || host.Exists(after.Path) {
		t.Errorf("got %v", err)
	}
}

func TestANonBlockingFailureIsReportedAndStopsNothing(t *testing.T) {
	var ran []string
	p := &Pass{Finished: func(name string, _ time.Duration, _ error) { ran = append(ran, name) }}
	nonBlocking := step("routes", Blocked("in the way"))
	nonBlocking.NonBlocking = true
	s := p.Run(t.Context(), []Phase{nonBlocking, step("kubelet", nil), step("ready", Waiting("not yet")), step("never", nil)})
	if got := strings.Join(ran, " "); got != "routes kubelet ready" || s.Phase != "routes" || s.State != relation.Blocked {
		t.Errorf("ran %s, with status %+v", got, s)
	}
}

func TestNothingFollowsAStepThatWasCutOff(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var ran []string
	step := func(name string, do func()) Phase {
		return Phase{Name: name, Run: func(context.Context, *Pass) error { ran = append(ran, name); do(); return nil }}
	}
	status := new(Pass).Run(ctx, Uninterrupted([]Phase{step("services", func() {}), step("network", cancel), step("payload", func() {})}))
	if status.State != relation.Error || status.Phase != "network" || !slices.Equal(ran, []string{"services", "network"}) {
		t.Errorf("ran %v, with status %+v; want an error that ends the pass at network", ran, status)
	}
}
