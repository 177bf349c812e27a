package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"coven/master-agent/internal/addons"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/test/sample"
)

// rolling plays a rollout: nodes that ask for every step, and a leader that gives the turns.
type rolling struct {
	relation.View
	t    *testing.T
	down []ledger.Unit
}

func newRolling(t *testing.T) *rolling {
	l := sample.LedgerOf(t, "10.1.0.0/16", "master/0", "master/1", "master/2", "worker/0", "worker/1", "worker/2", "worker/3")
	r := &rolling{t: t, View: relation.View{Ledger: l, Records: map[ledger.Unit]relation.Record{}}}
	for _, g := range l.Nodes() {
		r.Records[g.Unit] = relation.Record{Rollout: &relation.RolloutBag{Running: ledger.SetupOf(l.Spec), Healthy: true}}
	}
	return r
}

func (r *rolling) lost(u ledger.Unit) bool                { return slices.Contains(r.down, u) }
func (r *rolling) bag(u ledger.Unit) *relation.RolloutBag { return r.Records[u].Rollout }
func (r *rolling) propose(p ledger.Proposal)              { r.Ledger = sample.Apply(r.t, r.Ledger, p) }

// ask has the nodes that are up ask for their next steps. Only those that changes picks need a turn.
func (r *rolling) ask(drain string, changes func(g ledger.Grant, s ledger.Step) bool) {
	for _, g := range r.Nodes() {
		bag := r.bag(g.Unit)
		if bag.Wants = nil; r.lost(g.Unit) {
			continue
		}
		to, _ := r.Next(g, bag.Running)
		bag.Assessed = r.Spec.Revision
		if step := (ledger.Step{From: bag.Running, To: to, Drain: drain}); to != bag.Running && changes(g, step) {
			bag.Wants = &step
		} else {
			bag.Running = to
		}
	}
}

// play lists who goes together, round by round, and what the rollout then waits for.
func (r *rolling) play(drain string, changes func(ledger.Grant, ledger.Step) bool) (order []string, waits string) {
	for range 40 {
		r.ask(drain, changes)
		r.ask(drain, changes)
		if addons.Due(r.View, r.lost) {
			r.Rollout.Addons, order = ledger.AddonsOf(r.Spec), append(order, "add-ons")
			continue
		}
		var round []string
		for {
			unit, step, why := NextTurn(r.View, r.lost)
			if waits = why; unit == "" {
				break
			}
			r.Rollout.Put(ledger.Turn{Unit: unit, Step: step})
			round = append(round, strings.ReplaceAll(strings.ReplaceAll(string(unit), "master/", "m"), "worker/", "w"))
		}
		if round == nil {
			return order, waits
		}
		for _, t := range r.Rollout.Turns {
			r.bag(t.Unit).Running = t.To
		}
		r.Rollout.Turns, order = nil, append(order, strings.Join(round, "+"))
	}
	r.t.Fatalf("the rollout does not end: %v", order)
	return nil, ""
}

func everyNode(ledger.Grant, ledger.Step) bool       { return true }
func onlyWorkers(g ledger.Grant, _ ledger.Step) bool { return g.Role == catalog.Worker }

func TestOrderOfARollout(t *testing.T) {
	names := sample.Configure("master", catalog.Master, spec.Options{catalog.OptExtraSANs: "k8s.example.com"})
	width := func(n string) ledger.Proposal {
		return sample.Configure("worker", catalog.Worker, spec.Options{catalog.OptMaxUnavailable: n})
	}
	for name, c := range map[string]struct {
		change        ledger.Proposal
		changes       func(ledger.Grant, ledger.Step) bool
		drain         string
		lost, unwell  ledger.Unit
		want, waiting string
	}{
		"masters, add-ons, workers":               {change: names, changes: everyNode, want: "m0 m1 m2 add-ons w0 w1 w2 w3"},
		"the first worker goes alone":             {change: width("2"), changes: onlyWorkers, want: "w0 w1+w2 w3"},
		"a share":                                 {change: width("75%"), changes: onlyWorkers, want: "w0 w1+w2+w3"},
		"a lost master stops the masters":         {change: names, changes: everyNode, lost: "master/2", waiting: "master/2 is not healthy"},
		"but not the workers' own change":         {change: width("2"), changes: onlyWorkers, lost: "master/2", want: "w0 w1+w2 w3"},
		"an unwell master goes first":             {change: names, changes: everyNode, unwell: "master/1", want: "m1", waiting: "master/1 is not healthy"},
		"an unwell worker goes last":              {change: width("1%"), changes: onlyWorkers, unwell: "worker/0", want: "w1 w2 w3 w0"},
		"a wide drain has room for a lost worker": {change: width("2"), changes: onlyWorkers, lost: "worker/0", drain: "x", want: "w1 w2 w3", waiting: ""},
		"a lost worker stops no restart":          {change: width("1%"), changes: onlyWorkers, lost: "worker/0", want: "w1 w2 w3"},
		"a lost worker counts against drain":      {change: width("1%"), changes: onlyWorkers, lost: "worker/0", drain: "x", waiting: "worker/0 is not healthy"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRolling(t)
			if r.down = []ledger.Unit{c.lost}; c.unwell != "" {
				r.bag(c.unwell).Healthy = false
			}
			r.propose(c.change)
			order, waits := r.play(c.drain, c.changes)
			if got := strings.Join(order, " "); got != c.want || !strings.HasPrefix(waits, c.waiting) || (waits == "") != (c.waiting == "") {
				t.Errorf("got %q, then %q; want %q, then %q", got, waits, c.want, c.waiting)
			}
		})
	}
}

func TestAnUpgradeKeepsToTheSkewPolicy(t *testing.T) {
	r := newRolling(t)
	r.propose(ledger.Proposal{Upgrade: "new"})
	var moves []string
	moving := func(g ledger.Grant, s ledger.Step) bool {
		for i, part := range []string{"etcd", "the API server", "the controllers", "the kubelet"} {
			if move := fmt.Sprint(g.Role, " ", part); s.From.List()[i] != s.To.List()[i] && !slices.Contains(moves, move) {
				moves = append(moves, move)
			}
		}
		return s.From.Payloads != s.To.Payloads
	}
	for _, g := range r.Nodes()[1:] {
		r.bag(g.Unit).Staged = "new"
	}
	if order, _ := r.play("", moving); order != nil {
		t.Fatalf("%v went before every node had the payload", order)
	}
	r.bag("master/0").Staged = "new"
	order, _ := r.play("", moving)
	if got, want := strings.Join(order, " "), "m0 m1 m2 m0 m1 m2 m0 m1 m2 add-ons m0 m1 m2 w0 w1 w2 w3"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got, want := strings.Join(moves[:4], ", "), "master etcd, master the API server, master the controllers, master the kubelet"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got := r.PayloadsInUse(); !slices.Equal(got, []string{"new"}) {
		t.Errorf("in use: %v", got)
	}
}

func TestAHaltStopsAllButRenewalsUntilResumedOrRevised(t *testing.T) {
	for name, on := range map[string]ledger.Proposal{"resumed": {Resume: true}, "revised": sample.Configure("worker", catalog.Worker, spec.Options{catalog.OptLabels: "a=c"})} {
		r := newRolling(t)
		r.propose(sample.Configure("worker", catalog.Worker, spec.Options{catalog.OptLabels: "a=b"}))
		r.Rollout.Halt = ledger.Halt{Revision: r.Spec.Revision, Unit: "worker/0", Cause: "it failed"}
		if order, _ := r.play("", onlyWorkers); order != nil {
			t.Fatalf("%v went though halted", order)
		}
		r.propose(sample.Load("1", "app:v1"))
		if order, _ := r.play("", onlyWorkers); order != nil {
			t.Fatalf("%v went for a revision that mends nothing", order)
		}
		bag := r.bag("worker/1")
		bag.Wants = &ledger.Step{From: bag.Running, To: bag.Running}
		bag.Wants.To.Renewal++
		if unit, _, _ := NextTurn(r.View, r.lost); unit != "worker/1" {
			t.Errorf("the renewal's turn went to %q", unit)
		}
		r.propose(on)
		if order, _ := r.play("", onlyWorkers); len(order) != 4 {
			t.Errorf("%s: %v", name, order)
		}
	}
}

func TestOnlyRemovalTakesATurnFromASilentNode(t *testing.T) {
	r := newRolling(t)
	r.propose(sample.Configure("worker", catalog.Worker, spec.Options{catalog.OptLabels: "a=b"}))
	r.Rollout.Put(ledger.Turn{Unit: "worker/0"})
	r.down = []ledger.Unit{"worker/0"}
	if order, waits := r.play("", onlyWorkers); order != nil || !strings.Contains(waits, "worker/0 has the turn and does not answer") {
		t.Fatalf("got %v, then %q", order, waits)
	}
	r.Ledger = sample.Revoke(t, r.Ledger, "worker/0")
	if order, _ := r.play("", onlyWorkers); len(order) != 3 {
		t.Errorf("after its removal: %v", order)
	}
}
