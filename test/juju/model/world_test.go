package model

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"coven/test/juju/charmtest"
	"coven/test/juju/wire"
)

var dbCharm = map[string]string{
	"metadata.yaml": `
name: db
summary: s
description: d
provides: {clients: {interface: sql}}
peers: {ring: {interface: ring}}
resources: {data: {type: file, filename: data.txt}}`,
	"config.yaml": `options: {size: {type: int, default: 1}, note: {type: string}}`,
	"actions.yaml": `
dump: {params: {depth: {type: integer, default: 3}, to: {type: string}}}
peek: {parallel: true}`,
}

var webCharm = map[string]string{"metadata.yaml": `{name: web, summary: s, description: d, requires: {store: {interface: sql}}}`}

// In this bundle relation 0 is db's ring, and 1 joins db and web.
const twoAndOne = `
applications:
  db: {charm: ./db.charm, num_units: 2}
  web: {charm: ./web.charm, num_units: 1}
relations: [[db, web]]`

// world runs a model whose hooks do nothing, unless a test steps in.
type world struct {
	*State
	t          *testing.T
	dir        string
	violations []string
	// files is the disk of every machine, with stdin as "-".
	files map[string]string
}

func newWorld(t *testing.T, cfg Config) *world {
	t.Helper()
	w := &world{t: t, dir: t.TempDir(), files: map[string]string{}}
	cfg.Violation = func(text string) { w.violations = append(w.violations, text) }
	var err error
	w.State, err = New(cfg)
	w.must(err)
	charmtest.Pack(t, w.dir, "db", dbCharm)
	charmtest.Pack(t, w.dir, "web", webCharm)
	t.Cleanup(func() {
		if len(w.violations) > 0 {
			t.Errorf("unexpected violations: %q", w.violations)
		}
	})
	return w
}

// settled returns twoAndOne at rest, with db/0 leading.
func settled(t *testing.T) *world {
	t.Helper()
	w := newWorld(t, Config{})
	w.must(w.deploy(twoAndOne))
	w.rest(nil)
	return w
}

func (w *world) deploy(bundle string) error {
	return w.Deploy(charmtest.File(w.t, w.dir, "bundle.yaml", bundle), w.dir)
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) provision() {
	for i, id := range w.Machines() {
		if !w.records.machines[id].provisioned() {
			w.Provision(id, Link{Name: "eth0", MAC: "02:00:00:00:00:01", Address: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(10 + i)}), 24)})
		}
	}
}

// rest runs hooks until none is left. It returns each unit's, with their remote units.
func (w *world) rest(each func(*Context)) map[string][]string {
	w.t.Helper()
	w.provision()
	ran := map[string][]string{}
	for range 10_000 {
		ready := w.records.unitsWhere(w.scheduler.busy)
		if len(ready) == 0 {
			return ran
		}
		c := w.Next(pick(w.scheduler, ready).name)
		if c == nil {
			w.t.Fatal("a unit with work cannot start")
		}
		ran[c.Unit] = append(ran[c.Unit], strings.TrimSpace(c.Name+" "+c.hook.remote))
		if each != nil {
			each(c)
		}
		w.Finish(c, Exit{})
	}
	w.t.Fatal("the model never comes to rest")
	return nil
}

func (w *world) next(unit, want string) *Context {
	w.t.Helper()
	c := w.Next(unit)
	if c == nil || c.Name != want {
		w.t.Fatalf("%s runs %v, want %s", unit, c, want)
	}
	return c
}

// enter starts a hook for a test to act in.
func (w *world) enter(unit string) *Context {
	w.t.Helper()
	w.must(w.UpdateStatus(unit))
	return w.next(unit, "update-status")
}

// do runs tools in a hook that succeeds.
func (w *world) do(unit string, lines ...string) (last string) {
	w.t.Helper()
	c := w.enter(unit)
	for _, line := range lines {
		last = w.ok(c, line)
	}
	w.Finish(c, Exit{})
	return last
}

func (w *world) try(c *Context, line string) Answer {
	words := strings.Fields(line)
	req := wire.Request{Machine: c.Machine, Context: c.ID, Tool: words[0], Args: words[1:], Files: map[string]wire.File{}}
	for {
		answer := w.Call(req)
		if answer.Need == "" {
			return answer
		}
		req.Files[answer.Need] = wire.File{Data: []byte(w.files[answer.Need])}
	}
}

func (w *world) ok(c *Context, line string) string {
	w.t.Helper()
	answer := w.try(c, line)
	if answer.Code != 0 {
		w.t.Fatalf("%s: %s: %s", c, line, answer.Stderr)
	}
	return strings.TrimSpace(string(answer.Stdout))
}

func (w *world) prints(c *Context, line, want string) {
	w.t.Helper()
	if got := w.ok(c, line); got != want {
		w.t.Errorf("%s: %s printed %s, want %s", c, line, got, want)
	}
}

func (w *world) fails(c *Context, line, want string) {
	w.t.Helper()
	if answer := w.try(c, line); answer.Code == 0 || !strings.Contains(string(answer.Stderr), want) {
		w.t.Errorf("%s: %s ended with %d and %q, want %q", c, line, answer.Code, answer.Stderr, want)
	}
}

// violated wants, and clears, a violation.
func (w *world) violated(want string) {
	w.t.Helper()
	if !slices.ContainsFunc(w.violations, func(text string) bool { return strings.Contains(text, want) }) {
		w.t.Errorf("violations are %q, want one with %q", w.violations, want)
	}
	w.violations = nil
}

func (w *world) exec(unit string, args ...string) Answer {
	return w.Call(wire.Request{Machine: w.Placement()[unit], Tool: "juju-exec", Args: args})
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

type hooks = map[string][]string
