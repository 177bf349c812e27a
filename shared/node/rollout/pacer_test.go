package rollout

import (
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/relation"
	"coven/shared/spec"
)

// rig is a worker on a clock of its own. A label "restart" restarts it, and "broken" breaks it.
type rig struct {
	t      *testing.T
	path   string
	now    time.Time
	view   relation.View
	pacer  *Pacer
	cert   *x509.Certificate
	ran    ledger.Setup
	bag    relation.RolloutBag
	status relation.Status
	staged string
	// fault ends each pass, whatever the labels say.
	fault error
}

const self = ledger.Unit("worker/0")

func labels(s spec.Spec) string { return s.Applications["worker"].Options[catalog.OptLabels] }

func (r *rig) Rehearse(_ context.Context, s spec.Spec, to ledger.Setup, _ spec.Secrets) (e phase.Effects, err error) {
	if strings.Contains(labels(s), "unrenderable") {
		return e, errors.New("kubeadm refuses it")
	}
	if strings.Contains(labels(s), "restart") || to.Renewal != r.ran.Renewal || r.view.Keys.At(to.Keys).Reissued != r.view.Keys.At(r.ran.Keys).Reissued {
		e = phase.Effects{Changes: 1, Restarts: []string{"kubelet"}}
	}
	return e, nil
}

func (*rig) Wake() {}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, path: filepath.Join(t.TempDir(), "setup.json"), now: time.Unix(2e9, 0), staged: "p"}
	r.view.Spec = spec.Spec{
		Payload:      "p",
		Applications: map[string]spec.Application{"master": {Role: catalog.Master}},
		Relations:    []spec.Relation{{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "worker"}},
	}
	r.revise("")
	r.restart()
	r.passes(2)
	return r
}

func (r *rig) restart() {
	r.pacer = &Pacer{Machine: r, Guard: NoGuard{}, Storage: File(r.path), Log: slog.New(slog.DiscardHandler), Now: func() time.Time { return r.now }}
}

func (r *rig) revise(labels string) {
	r.view.Spec = r.view.Spec.Complete()
	r.view.Spec.Revision++
	r.view.Spec.Applications["worker"] = spec.Application{Role: catalog.Worker, Options: spec.Options{catalog.OptLabels: labels}}
}

// passes runs one a second.
func (r *rig) passes(n int) {
	r.t.Helper()
	for range n {
		r.now = r.now.Add(time.Second)
		p := &phase.Pass{View: r.view, Self: ledger.Grant{Enrolment: ledger.Enrolment{Unit: self}, Role: catalog.Worker}, Staged: r.staged}
		p.Follow(r.view.Spec, ledger.SetupOf(r.view.Spec))
		if err := r.pacer.SelectSetup(p); err != nil {
			r.t.Fatal(err)
		}
		if r.cert == nil || p.Setup.Renewal != r.ran.Renewal {
			r.cert = &x509.Certificate{NotBefore: r.now.Add(-pki.Backdate), NotAfter: r.now.Add(1000 * time.Second)}
		}
		r.ran, p.Certificates = p.Setup, []*x509.Certificate{r.cert}
		p.Run(r.t.Context(), []phase.Phase{{Name: "kubelet", Run: func(context.Context, *phase.Pass) error {
			switch {
			case strings.Contains(labels(p.Spec), "broken"):
				return errors.New("unknown flag")
			case strings.Contains(labels(p.Spec), "silent"):
				return phase.Waiting("waiting for the kubelet")
			}
			return r.fault
		}}})
		r.pacer.Evaluate(r.t.Context(), p)
		r.status, r.bag = p.Status(), *p.Record.Rollout
	}
}

func (r *rig) grant() ledger.Version {
	r.t.Helper()
	if r.bag.Wants == nil {
		r.t.Fatalf("the node wants no turn: %+v", r.status)
	}
	r.view.Version.Revision++
	r.view.Rollout.Put(ledger.Turn{Unit: self, Step: *r.bag.Wants, Since: r.view.Version})
	return r.view.Version
}

func (r *rig) want(revision uint64, state relation.State, message string) {
	r.t.Helper()
	if r.ran.Revision != revision || r.status.State != state || !strings.Contains(r.status.Message, message) {
		r.t.Fatalf("runs revision %d with %+v; want %d, %s and %q", r.ran.Revision, r.status, revision, state, message)
	}
}

func TestARevisionThatChangesNothingNeedsNoTurn(t *testing.T) {
	r := newRig(t)
	r.revise("a=b")
	r.passes(2)
	r.want(2, relation.Active, "")
}

func TestANodeWaitsOnlyForAPayloadThatItDoesNotRun(t *testing.T) {
	r := newRig(t)
	// This is how a pass ends if it stops before the phase that stages the payload.
	r.staged = ""
	r.passes(1)
	r.want(1, relation.Active, "")

	r.view.Spec.Payload = "q"
	r.revise("")
	r.passes(1)
	r.want(1, relation.Waiting, "waiting for payload q")
}

func TestARestartWaitsForItsTurnAndEndsItOnHealth(t *testing.T) {
	r := newRig(t)
	r.revise("restart=1")
	r.passes(30)
	r.restart()
	r.passes(1)
	r.want(1, relation.Waiting, "revision 2, which restarts kubelet")

	turn := r.grant()
	r.view.Rollout.Turns[0].DrainBy = r.now
	r.passes(3)
	r.want(1, relation.Waiting, "being drained")
	r.view.Rollout.Turns[0].DrainBy = time.Time{}
	if r.passes(3); r.bag.Ended == turn {
		t.Error("the turn ended before the node had stayed healthy")
	}
	r.restart()
	r.passes(7)
	if r.want(2, relation.Active, ""); r.bag.Ended != turn || r.bag.Failure != "" || r.bag.Running.Revision != 2 {
		t.Errorf("got %+v", r.bag)
	}
}

func TestAFailedTrialGoesBackWithNoLeader(t *testing.T) {
	for fault, c := range map[string]struct {
		passes int
		cause  string
	}{"broken": {15, "unknown flag"}, "silent": {245, "not healthy in 4m0s: waiting for the kubelet"}} {
		r := newRig(t)
		r.revise("restart=1 " + fault + "=1")
		r.passes(1)
		turn := r.grant()
		if r.passes(c.passes - 7); r.ran.Revision != 2 {
			t.Errorf("%s: it gave up too soon", fault)
		}
		r.passes(7)
		r.restart()
		if r.passes(5); r.ran.Revision != 1 || r.bag.Ended != turn || r.bag.Failure != c.cause {
			t.Errorf("%s: runs %+v with %+v", fault, r.ran, r.bag)
		}
		r.view.Rollout = ledger.Rollout{Halt: ledger.Halt{Revision: 2, Unit: self, Cause: c.cause}}
		r.passes(1)
		if r.want(1, relation.Blocked, c.cause); r.bag.Wants != nil {
			t.Errorf("%s: it asks again while halted", fault)
		}
	}
}

// A call may fail as a component stops, and another as it starts.
func TestOnlyErrorsThatRecurFailATrial(t *testing.T) {
	for name, c := range map[string]struct {
		errors, secondsBetween int
		revision               uint64
		failure                string
	}{
		"one at each end of an outage": {2, 60, 2, ""},
		"a crash loop":                 {4, 4, 1, "connection reset"},
	} {
		r := newRig(t)
		r.revise("restart=1")
		r.passes(1)
		turn := r.grant()
		r.passes(1)
		for range c.errors {
			r.fault = errors.New("connection reset")
			r.passes(1)
			r.fault = phase.Waiting("waiting for etcd")
			r.passes(c.secondsBetween)
		}
		r.fault = nil
		if r.passes(7); r.ran.Revision != c.revision || r.bag.Ended != turn || r.bag.Failure != c.failure {
			t.Errorf("%s: runs %+v with %+v", name, r.ran, r.bag)
		}
	}
}

func TestATurnForAReplacedRevisionIsGivenUp(t *testing.T) {
	r := newRig(t)
	r.revise("restart=1 broken=1")
	r.passes(1)
	turn := r.grant()
	r.revise("")
	r.passes(3)
	if r.want(3, relation.Active, ""); r.bag.Ended != turn || r.bag.Failure != "" {
		t.Errorf("got %+v", r.bag)
	}
}

func TestASpecThatCannotBeRenderedChangesNothing(t *testing.T) {
	r := newRig(t)
	r.revise("unrenderable=1")
	r.passes(5)
	r.want(1, relation.Blocked, "cannot follow revision 2, and changed nothing: kubeadm refuses it")
}

func TestRenewalTakesATurnUntilTheLastMoment(t *testing.T) {
	r := newRig(t)
	if r.passes(660); r.bag.Wants != nil {
		t.Fatal("it asks before two thirds")
	}
	r.passes(10)
	r.grant()
	if r.passes(10); r.ran.Renewal != 1 || r.bag.Wants != nil {
		t.Fatalf("runs %+v with %+v", r.ran, r.bag)
	}
	if r.passes(930); r.ran.Renewal != 1 || r.bag.Wants == nil {
		t.Fatalf("with no turn it runs %+v with %+v", r.ran, r.bag)
	}
	if r.passes(20); r.ran.Renewal != 2 {
		t.Errorf("it lets its certificates expire: %+v", r.ran)
	}
}

func TestADamagedStateStopsThePasses(t *testing.T) {
	r := newRig(t)
	if err := os.WriteFile(r.path, []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	r.restart()
	if err := r.pacer.SelectSetup(&phase.Pass{}); phase.StateOf(err) != relation.Blocked {
		t.Errorf("got %v", err)
	}
}
