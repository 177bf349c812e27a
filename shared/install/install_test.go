package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/relation"
	"coven/shared/storage"
)

const agent = "worker-agent"

// fakeMachine runs program.sh in a folder of its own, and plays systemd. Each
// program is a script whose last word says how it behaves as a service.
type fakeMachine struct {
	t   *testing.T
	bin string
	// running is the behaviour of the agent that was started last.
	running string
	starts  []string
	steps   []string
	// started, if set, is called after each start.
	started func()
}

func program(behaviour string) string { return "#!/bin/sh\n# " + behaviour }

func newMachine(t *testing.T, behaviour string) *fakeMachine {
	f := &fakeMachine{t: t, bin: filepath.Join(t.TempDir(), "bin"), running: behaviour}
	if behaviour != "" {
		f.write(agent, behaviour)
	}
	return f
}

func (f *fakeMachine) write(name, behaviour string) {
	if err := (host.File{Path: filepath.Join(f.bin, name), Data: []byte(program(behaviour)), Mode: 0o755}).Write(); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fakeMachine) live(name string) string {
	return strings.TrimPrefix(string(host.Content(filepath.Join(f.bin, name))), program(""))
}

func (f *fakeMachine) run(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error) {
	switch {
	case args[0] == "journalctl":
		return []byte("ERROR it has a flaw\nbye\n"), nil
	case args[0] == "systemctl":
		behaviour := f.running
		if service := args[len(args)-1]; service == storage.ControllerService {
			behaviour = "stopped"
		} else if service == storage.NodeService {
			behaviour = f.live(storage.Program)
		}
		sub := map[string]string{"exits": "auto-restart", "stopped": "dead"}[behaviour]
		if sub == "" {
			sub = "running"
		}
		return fmt.Appendf(nil, "SubState=%s\nMainPID=7\nNRestarts=0\n", sub), nil
	case args[0] == "test":
		return nil, nil
	case args[4] == "restart":
		f.running = f.live(agent)
		if f.starts = append(f.starts, f.running); f.started != nil {
			f.started()
		}
		return nil, nil
	}
	for i := range args {
		args[i] = strings.Replace(args[i], host.BinDir, f.bin, 1)
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin = stdin
	out, err := host.Output(cmd)
	return []byte(out), err
}

func (f *fakeMachine) record(context.Context) (r relation.Record, err error) {
	switch f.running {
	case "exits", "stopped", "silent":
		return r, errors.New("no answer")
	case "blocked":
		r.Status = relation.Status{State: relation.Blocked, Phase: "kubelet", Message: "swap is on"}
	default:
		r.Status.State = relation.Active
	}
	return r, nil
}

func (f *fakeMachine) refresh(force bool) Refresh {
	return Refresh{
		Machine: Machine{"3", f.run}, Role: catalog.Worker, Record: f.record, Timeout: time.Minute, Force: force, ForceCommand: "the force",
		Report: func(step string) { f.steps = append(f.steps, step) },
	}
}

func (f *fakeMachine) source(name, content string) Program {
	path := filepath.Join(f.t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		f.t.Fatal(err)
	}
	p, err := Open(path)
	if err != nil {
		f.t.Fatal(err)
	}
	return p
}

// want checks the live program, and that no other copy is left beside it.
func (f *fakeMachine) want(name, behaviour string) {
	f.t.Helper()
	spares, _ := filepath.Glob(filepath.Join(f.bin, ".*"))
	if got := f.live(name); got != behaviour || spares != nil {
		f.t.Errorf("%s is %q with spares %q, want %q alone", name, got, spares, behaviour)
	}
}

func TestCopySendsOnlyWhatDiffers(t *testing.T) {
	f, sent := newMachine(t, ""), 0
	for _, behaviour := range []string{"old", "old", "new"} {
		count := func(r io.Reader, _ int64) io.Reader { sent++; return r }
		if err := (Machine{"3", f.run}).Copy(t.Context(), f.source(agent, program(behaviour)), count); err != nil {
			t.Fatal(err)
		}
		f.want(agent, behaviour)
	}
	if sent != 2 {
		t.Errorf("sent %d copies, want 2", sent)
	}
}

func TestACopyThatIsCutShortChangesNothing(t *testing.T) {
	f := newMachine(t, "old")
	err := Machine{"3", f.run}.Copy(t.Context(), f.source(agent, program("new")), func(r io.Reader, size int64) io.Reader { return io.LimitReader(r, size-1) })
	if err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("got %v", err)
	}
	f.want(agent, "old")
}

func TestAnAgentIsKeptOnlyIfItPassesItsTrial(t *testing.T) {
	for name, c := range map[string]struct {
		old, source  string
		force        bool
		live, starts string
		says         string
		blamed       bool
	}{
		"same":            {old: "old", source: program("old"), live: "old", says: "agent up to date"},
		"works":           {old: "old", source: program("new"), live: "new", starts: "new", says: "agent replaced"},
		"mends":           {old: "exits", source: program("new"), live: "new", starts: "new", says: "agent replaced"},
		"forced":          {old: "old", source: program("blocked"), force: true, live: "blocked", starts: "blocked", says: "agent replaced"},
		"cannot run":      {old: "old", source: "#!/bin/sh\nexit 1", live: "old", says: "worker-agent is as it was", blamed: true},
		"exits":           {old: "old", source: program("exits"), force: true, live: "old", starts: "exits old", says: "it exited: it has a flaw\nThe old one is back, and runs", blamed: true},
		"does worse":      {old: "old", source: program("blocked"), live: "old", starts: "blocked old", says: "swap is on\nIf the old agent only overlooked that fault, keep the new one with: the force", blamed: true},
		"never answers":   {old: "old", source: program("silent"), live: "old", starts: "silent old", says: "after 1m0s, no answer", blamed: true},
		"neither runs":    {old: "exits", source: program("silent"), live: "exits", starts: "silent exits", says: "does not come up either", blamed: true},
		"is out of reach": {old: "silent", source: program("new"), live: "silent", says: "out of reach: no answer"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newMachine(t, c.old)
				said, err := f.refresh(c.force).Agent(t.Context(), f.source(agent, c.source))
				if err != nil {
					said = err.Error()
				}
				_, blamed := errors.AsType[TrialError](err)
				if !strings.Contains(said, c.says) || blamed != c.blamed || strings.Join(f.starts, " ") != c.starts {
					t.Errorf("got %q, blamed %v, starts %q", said, blamed, f.starts)
				}
				f.want(agent, c.live)
			})
		})
	}
}

func TestAnInterruptPutsTheOldAgentBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newMachine(t, "old")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		f.started = cancel
		_, err := f.refresh(false).Agent(ctx, f.source(agent, program("new")))
		if _, blamed := errors.AsType[TrialError](err); blamed || !errors.Is(err, context.Canceled) || f.running != "old" {
			t.Errorf("got %v, and %s runs", err, f.running)
		}
		f.want(agent, "old")
	})
}

func TestAKilledRefreshIsTakenBackFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newMachine(t, "new")
		f.write("."+agent+".old", "old")
		if _, err := f.refresh(false).Agent(t.Context(), f.source(agent, program("new"))); err != nil {
			t.Fatal(err)
		}
		if !slices.Equal(f.starts, []string{"old", "new"}) || f.steps[0] != "taking back a refresh that was cut short" {
			t.Errorf("started %q, reported %q", f.starts, f.steps)
		}
		f.want(agent, "new")
	})
}

func TestTheDriverIsReplacedOnlyWhereItIs(t *testing.T) {
	for _, c := range []struct{ old, next, live, says string }{
		{"", "new", "", ""},
		{"old", "old", "old", ""},
		{"old", "new", "new", "coven-ceph replaced, which restarted coven-ceph-node.service; volumes stay mounted"},
		{"old", "exits", "old", "the new coven-ceph did not come up: after 1m0s, coven-ceph-node.service does not run: it has a flaw\nThe old one is back, and runs"},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newMachine(t, "old")
			if c.old != "" {
				f.write(storage.Program, c.old)
			}
			said, err := f.refresh(false).Driver(t.Context(), f.source(storage.Program, program(c.next)))
			if err != nil {
				said = err.Error()
			}
			if said != c.says {
				t.Errorf("got %q, want %q", said, c.says)
			}
			f.want(storage.Program, c.live)
		})
	}
}

func TestAnAgentIsBackWhenItDoesNoWorse(t *testing.T) {
	for _, c := range []struct {
		before, now relation.State
		phase       string
		back        bool
	}{
		{relation.Active, relation.Active, "", true},
		{relation.Active, relation.Waiting, "kubelet", false},
		{relation.Active, relation.Error, "kubelet", false},
		{relation.Blocked, relation.Blocked, "related", true},
		{relation.Blocked, relation.Error, "related", false},
		{relation.Error, relation.Maintenance, "", false},
		{relation.Unknown, relation.Maintenance, "", false},
		{relation.Unknown, relation.Blocked, "related", true},
	} {
		if got := isBack(c.before, relation.Status{State: c.now, Phase: c.phase}); got != c.back {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
