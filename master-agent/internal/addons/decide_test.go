package addons

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/templates"
	"coven/templates/addon"
	"coven/templates/ingress"
	"coven/test/sample"
)

const (
	dns, proxy, metrics = "coredns", "kube-proxy", "metrics-server"

	patches, proxyArgs, enable = catalog.OptAddonPatches, catalog.OptProxyArgs, "enable-metrics"

	oldDNS   = "{kind: Deployment, name: coredns, merge: {spec: {replicas: 3}}}"
	newDNS   = "{kind: Deployment, name: coredns, merge: {spec: {replicas: 4}}}"
	oldProxy = "{kind: Deployment, name: kube-proxy, merge: {spec: {minReadySeconds: 1}}}"
	newProxy = "{kind: Deployment, name: kube-proxy, drop: true}"
	and      = "\n---\n"
)

var (
	errFinal = kube.AsFailure(apierrors.NewBadRequest("it crashes"))
	errSlow  = errors.New("1 of 2 pods")
)

func noneLost(ledger.Unit) bool { return false }

func state(payloadID string, options spec.Options) ledger.Addons {
	return ledger.Addons{Payload: payloadID, Master: spec.Application{Role: catalog.Master, Options: options}.Complete()}
}

// viewOf has two masters and a worker that run the spec, and add-ons that are still in the good state.
func viewOf(t *testing.T, good, wanted ledger.Addons) relation.View {
	v := relation.View{Ledger: sample.LedgerOf(t, "10.1.0.0/16", "master/0", "master/1", "worker/0"), Records: map[ledger.Unit]relation.Record{}}
	v.Spec.Payload, v.Spec.Applications["master"], v.Rollout.Addons = wanted.Payload, wanted.Master, good
	for _, g := range v.Grants {
		v.Records[g.Unit] = relation.Record{Rollout: &relation.RolloutBag{Running: ledger.SetupOf(v.Spec), Staged: wanted.Payload, Assessed: v.Spec.Revision}}
	}
	return v
}

func outcomesOf(errs map[string]error) (outcomes []Outcome) {
	for _, a := range templates.Addons {
		outcomes = append(outcomes, Outcome{Addon: a.Name, Targets: []addon.Target{{Kind: "Deployment", Name: a.Name}}, Err: errs[a.Name]})
	}
	return outcomes
}

func TestDue(t *testing.T) {
	importing := func(v *relation.View) { v.Records["worker/0"].Rollout.Assessed = 0 }
	masterBehind := func(v *relation.View) { v.Records["master/0"].Rollout.Running.Revision += 7 }
	for name, c := range map[string]struct {
		edit func(*relation.View)
		lost ledger.Unit
		want bool
	}{
		"a changed option": {edit: func(*relation.View) {}, want: true},
		"no change":        {edit: func(v *relation.View) { v.Rollout.Addons = ledger.AddonsOf(v.Spec) }},
		"on trial":         {edit: func(v *relation.View) { v.Rollout.Trial = new(ledger.AddonsOf(v.Spec)) }},
		"a stale trial":    {edit: func(v *relation.View) { v.Rollout.Trial = new(state("a", spec.Options{proxyArgs: "v=1"})) }, want: true},
		"halted":           {edit: func(v *relation.View) { v.Rollout.Halt = ledger.Halt{Revision: v.Spec.Revision, Cause: "x"} }},
		"a master behind":  {edit: masterBehind},
		"a lost master":    {edit: masterBehind, lost: "master/0", want: true},
		"no master has run it": {edit: func(v *relation.View) {
			*v.Records["master/0"].Rollout, *v.Records["master/1"].Rollout = relation.RolloutBag{}, relation.RolloutBag{}
		}},
		"one runs it, and was never healthy": {edit: func(v *relation.View) {
			*v.Records["master/0"].Rollout, *v.Records["master/1"].Rollout = relation.RolloutBag{}, relation.RolloutBag{Assessed: v.Spec.Revision}
		}, want: true},
		"an upgrade": {edit: func(v *relation.View) { v.Rollout.Addons.Payload = "old" }, want: true},
		"an upgrade that a node has not staged": {edit: func(v *relation.View) {
			v.Rollout.Addons.Payload, v.Records["worker/0"].Rollout.Staged = "old", "old"
		}},
		"an upgrade before the control plane's": {edit: func(v *relation.View) {
			v.Rollout.Addons.Payload, v.Records["master/0"].Rollout.Running.Controllers = "old", "old"
		}},
		"a node imports the part": {edit: importing},
		"a lost node lacks it":    {edit: importing, lost: "worker/0", want: true},
		"a node imports a loaded image": {edit: func(v *relation.View) {
			importing(v)
			v.Rollout.Addons, v.Spec.Applications["master"] = state(v.Spec.Payload, nil), state(v.Spec.Payload, spec.Options{ingress.Option: "true"}).Master
		}},
		"no add-on is turned on": {edit: func(v *relation.View) {
			importing(v)
			v.Rollout.Addons = state(v.Spec.Payload, spec.Options{enable: "true", proxyArgs: "v=1"})
		}, want: true},
	} {
		v := viewOf(t, state("a", nil), state("a", spec.Options{enable: "true"}))
		if c.edit(&v); Due(v, func(u ledger.Unit) bool { return u == c.lost }) != c.want {
			t.Errorf("%s: due is not %t", name, c.want)
		}
	}
}

func TestJudge(t *testing.T) {
	type errs = map[string]error
	options := func(o spec.Options) ledger.Addons { return state("a", o) }
	canonical := func(text string) string {
		parsed, err := catalog.ParsePatches(text)
		sample.Check(t, err)
		return catalog.FormatPatches(parsed)
	}
	partlyUpgraded := state("a", nil)
	partlyUpgraded.Upgraded = map[string]string{proxy: "b"}
	for name, c := range map[string]struct {
		good, tried, rest ledger.Addons
		errs              errs
		waits, failure    string
	}{
		"all pass":  {good: options(nil), tried: options(spec.Options{proxyArgs: "v=2"})},
		"one waits": {good: options(nil), tried: options(spec.Options{proxyArgs: "v=2"}), errs: errs{proxy: errSlow}, waits: "1 of 2 pods"},
		"the only change fails": {
			good: options(spec.Options{patches: oldDNS}), tried: options(spec.Options{patches: newDNS, catalog.OptAPIArgs: "v=2"}), errs: errs{dns: errFinal},
			rest: options(spec.Options{patches: oldDNS}), failure: "the add-ons went back to their last good state, since coredns failed",
		},
		"one fails while another waits": {
			good: options(nil), tried: options(spec.Options{patches: newDNS, proxyArgs: "v=2"}), errs: errs{dns: errFinal, proxy: errSlow},
			rest: options(spec.Options{proxyArgs: "v=2"}), failure: "only coredns went back",
		},
		"a switch goes back with its add-on": {
			good: options(nil), tried: options(spec.Options{patches: newDNS, enable: "true"}), errs: errs{metrics: errFinal},
			rest: options(spec.Options{patches: newDNS}), failure: "only metrics-server went back",
		},
		"one option patches both": {
			good: options(spec.Options{patches: oldProxy + and + oldDNS}), tried: options(spec.Options{patches: newProxy + and + newDNS}), errs: errs{dns: errFinal},
			rest: options(spec.Options{patches: canonical(oldDNS + and + newProxy)}), failure: "only coredns went back",
		},
		"both fail": {
			good: options(nil), tried: options(spec.Options{patches: newDNS, proxyArgs: "v=2"}), errs: errs{dns: errFinal, proxy: errFinal},
			rest: options(nil), failure: "; and coredns failed",
		},
		"one that did not change fails": {good: options(nil), tried: options(spec.Options{proxyArgs: "v=2"}), errs: errs{dns: errFinal}},
		"one fails an upgrade": {
			good: state("a", nil), tried: state("b", nil), errs: errs{dns: errFinal}, rest: partlyUpgraded, failure: "only coredns went back",
		},
		"it fails the upgrade again": {
			good: partlyUpgraded, tried: state("b", nil), errs: errs{dns: errFinal}, rest: partlyUpgraded, failure: "coredns failed",
		},
	} {
		v := viewOf(t, c.good, c.tried)
		v.Rollout.Trial = &c.tried
		got := Judge(v, "master/0", outcomesOf(c.errs), noneLost)
		if (got.Waits != nil) != (c.waits != "") || got.Waits != nil && got.Waits.Error() != c.waits {
			t.Errorf("%s: it waits for %v", name, got.Waits)
		}
		if (got.Failure != "") != (c.failure != "") || !strings.Contains(got.Failure, c.failure) || got.Halt.Cause != got.Failure {
			t.Errorf("%s: the failure is %q, and the halt %+v", name, got.Failure, got.Halt)
		}
		if c.failure != "" && (!got.Rest.Equal(c.rest) || got.Halt.Upgrade != (c.good.Payload != c.tried.Payload)) {
			t.Errorf("%s: the rest is %+v, and the halt %+v", name, got.Rest, got.Halt)
		}
	}
}

func TestAFailureOnAReplacedSpecHaltsNothing(t *testing.T) {
	v := viewOf(t, state("a", nil), state("a", spec.Options{patches: newDNS}))
	v.Rollout.Trial = new(state("a", spec.Options{patches: oldDNS}))
	if got := Judge(v, "master/0", outcomesOf(map[string]error{dns: errFinal}), noneLost); got.Failure == "" || got.Halt != (ledger.Halt{}) {
		t.Errorf("got %+v", got)
	}
}

func TestAWaitNamesANodeThatIsDown(t *testing.T) {
	v := viewOf(t, state("a", nil), state("a", spec.Options{patches: newDNS}))
	v.Rollout.Trial = new(ledger.AddonsOf(v.Spec))
	got := Judge(v, "master/0", outcomesOf(map[string]error{dns: errSlow}), func(u ledger.Unit) bool { return u == "worker/0" })
	sample.WantFault(t, got.Waits, "worker/0 does not answer")
}

// standIn is a Ledger, and a Cluster whose add-ons give set outcomes while they are changed.
type standIn struct {
	sync.Mutex
	view relation.View
	errs map[string]error
}

func (s *standIn) View() relation.View { return s.view }

func (s *standIn) Commit(_ context.Context, change ledger.Change) (err error) {
	s.view.Ledger, err = change(s.view.Ledger)
	return err
}

func (s *standIn) Try(_ context.Context, _ ledger.Ledger, _, tried ledger.Addons) []Outcome {
	errs := maps.Clone(s.errs)
	if tried.Master.Options[patches] == "" {
		delete(errs, dns)
	}
	return outcomesOf(errs)
}

func (*standIn) ReloadGood(context.Context, ledger.Ledger, ledger.Addons, ledger.Addons) error {
	return nil
}

func (*standIn) DropSurplus(context.Context, ledger.Ledger, ledger.Addons, ...ledger.Addons) error {
	return nil
}

func TestATrialGoesOnWithoutTheFailedAddon(t *testing.T) {
	for _, c := range []struct {
		proxyEnds error
		want      spec.Options
	}{{nil, spec.Options{proxyArgs: "v=2"}}, {errFinal, nil}} {
		s := &standIn{view: viewOf(t, state("a", nil), state("a", spec.Options{patches: newDNS, proxyArgs: "v=2"})), errs: map[string]error{dns: errFinal, proxy: errSlow}}
		trials := Trials{Self: "master/0", Ledger: s, Cluster: s, Change: func(_ string, do func() error) error { return do() }}
		sample.Check(t, trials.Advance(t.Context(), noneLost))
		sample.WantFault(t, trials.Advance(t.Context(), noneLost), errSlow.Error())
		s.errs[proxy] = c.proxyEnds
		sample.Check(t, trials.Advance(t.Context(), noneLost))

		halt, _ := s.view.Halted()
		if r := s.view.Rollout; r.Trial != nil || !r.Addons.Equal(state("a", c.want)) {
			t.Errorf("when kube-proxy gives %v, the rollout ends as %+v", c.proxyEnds, r)
		}
		if !strings.Contains(halt.Cause, "coredns failed") || strings.Contains(halt.Cause, "kube-proxy failed") != (c.proxyEnds != nil) {
			t.Errorf("when kube-proxy gives %v, the halt says: %s", c.proxyEnds, halt.Cause)
		}
	}
}

func TestAllGoBackIfTheLedgerHasNoRoomForAMixedTrial(t *testing.T) {
	for size, wantAll := range map[int]bool{1 << 10: false, 500 << 10: true} {
		v := relation.View{Ledger: sample.Ledger(t)}
		with := func(filler, flags string) ledger.Addons {
			a := ledger.AddonsOf(v.Spec.Complete())
			a.Master.Options[catalog.OptAuditPolicy], a.Master.Options[catalog.OptProxyArgs] = strings.Repeat(filler, size), flags
			return a
		}
		good, tried := with("a", "v=1"), with("b", "v=2")
		v.Spec.Applications["master"], v.Rollout.Addons, v.Rollout.Trial = tried.Master, good, &tried
		verdict := Judge(v, "master/0", []Outcome{{Addon: "coredns", Err: kube.AsFailure(apierrors.NewBadRequest("no"))}}, func(ledger.Unit) bool { return false })
		if verdict.Failure == "" || verdict.Rest.Equal(good) != wantAll {
			t.Errorf("with options of %d bytes: %q, and all go back: %t", size, verdict.Failure, verdict.Rest.Equal(good))
		}
	}
}
