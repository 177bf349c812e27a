package addons

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/dump"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/templates"
	"coven/templates/addon"
)

// Due reports whether the add-ons are to be tried on the spec now.
func Due(v relation.View, lost func(ledger.Unit) bool) bool {
	if _, halted := v.Halted(); halted || v.Rollout.Applied().Equal(ledger.AddonsOf(v.Spec)) || v.MastersBehind(lost) || !runsOnAMaster(v) || awaitsImages(v, lost) {
		return false
	}
	return v.Rollout.Addons.Payload == v.Spec.Payload || v.ControlPlaneBehind() == "" &&
		!slices.ContainsFunc(v.RolloutNodes(), func(m relation.RolloutNode) bool { return m.Staged != v.Spec.Payload })
}

// runsOnAMaster reports whether a control plane has come up on the spec. A trial that passes makes
// the masters' options the last good ones, which a restore goes back to.
func runsOnAMaster(v relation.View) bool {
	return slices.ContainsFunc(v.Masters(), func(g ledger.Grant) bool {
		bag := v.Records[g.Unit].Rollout
		return bag != nil && cmp.Or(bag.Running.Revision, bag.Assessed) == v.Spec.Revision
	})
}

// awaitsImages reports whether the spec turns on an add-on that has images of its own, and a
// working node has yet to import them. A pod that came first would wait out the kubelet's back-off.
func awaitsImages(v relation.View, lost func(ledger.Unit) bool) bool {
	good, next := v.AddonOptions(v.Rollout.Addons), v.AddonOptions(ledger.AddonsOf(v.Spec))
	return slices.ContainsFunc(templates.Addons, func(a addon.Addon) bool {
		return (a.Part != nil && len(a.Part.Programs) > 0 || len(a.Pulls) > 0) && next.Runs(a) && !good.Runs(a)
	}) && slices.ContainsFunc(v.RolloutNodes(), func(m relation.RolloutNode) bool {
		return v.Assessing(m) && v.Spec.Controlled(m.Unit.App()) && !lost(m.Unit)
	})
}

// Outcome is how one add-on is doing in a trial.
type Outcome struct {
	Addon string
	// Targets is the add-on's objects. It tells which of the operator's patches are the add-on's.
	Targets []addon.Target
	// Err is nil once the add-on has rolled out, a *kube.Failure if it cannot, and otherwise what it waits for.
	Err error
}

// Verdict is the next step of a trial. The zero value means that the trial has passed.
type Verdict struct {
	// Waits is what the trial waits for.
	Waits error
	// Failure says which add-ons go back, and why.
	Failure string
	// Rest is the trial with those add-ons at their last good state. The trial goes on
	// with it, unless it equals the last good state of all.
	Rest ledger.Addons
	// Halt is zero unless the failure halts the rollout.
	Halt ledger.Halt
}

// Judge decides the next step of the view's trial. leader is named in a halt.
func Judge(v relation.View, leader ledger.Unit, outcomes []Outcome, lost func(ledger.Unit) bool) (verdict Verdict) {
	var failed []Outcome
	var waits error
	for _, o := range outcomes {
		if _, final := errors.AsType[*kube.Failure](o.Err); final {
			failed = append(failed, o)
		} else {
			waits = cmp.Or(waits, o.Err)
		}
	}
	good, tried := v.Rollout.Addons, *v.Rollout.Trial
	if len(failed) > 0 {
		if verdict.Rest = takeBack(tried, good, failed); !ledger.FitsTrial(v.Ledger, verdict.Rest) {
			verdict.Rest = good
		}
	}
	// An add-on that fails in its last good state has nowhere to go. The health check reports it.
	if len(failed) == 0 || verdict.Rest.Equal(tried) {
		// Kubernetes replaces no pod while one is on a node that is down.
		if down := slices.IndexFunc(v.Nodes(), func(g ledger.Grant) bool { return lost(g.Unit) }); waits != nil && down >= 0 {
			waits = fmt.Errorf("%w; %s does not answer, so start it or remove it", waits, v.Nodes()[down].Unit)
		}
		return Verdict{Waits: waits}
	}
	verdict.Failure = describeFailure(failed, verdict.Rest.Equal(good))
	// A failure on a spec that was replaced meanwhile says nothing of the new one, so it starts no halt.
	if tried.Equal(ledger.AddonsOf(v.Spec)) {
		verdict.Halt = ledger.Halt{Revision: v.Spec.Revision, Unit: leader, Cause: verdict.Failure, Upgrade: tried.Payload != good.Payload}
	} else if h, halted := v.Halted(); halted {
		h.Cause += "; " + verdict.Failure
		verdict.Halt = h
	}
	return verdict
}

func describeFailure(failed []Outcome, allGoBack bool) string {
	var names, causes []string
	for _, o := range failed {
		names, causes = append(names, o.Addon), append(causes, fmt.Sprintf("%s failed: %.600s", o.Addon, dump.RedactOutput(o.Err.Error())))
	}
	if allGoBack {
		return "the add-ons went back to their last good state, since " + strings.Join(causes, "; and ")
	}
	return "only " + strings.Join(names, " and ") + " went back to the last good state, since " + strings.Join(causes, "; and ")
}

// takeBack returns the last good state, with the tried options, patches and payload of each add-on that has not failed.
func takeBack(tried, good ledger.Addons, failed []Outcome) ledger.Addons {
	rest := ledger.Addons{Payload: good.Payload, Master: good.Master.Complete()}
	rest.Master.Options[catalog.OptAddonPatches] = takeBackPatches(tried, good, failed)
	for _, a := range templates.Addons {
		from := tried
		if slices.ContainsFunc(failed, func(o Outcome) bool { return o.Addon == a.Name }) {
			from = good
		}
		options := from.Master.Complete().Options
		for _, name := range a.OptionNames() {
			rest.Master.Options[name] = options[name]
		}
		if id := from.PayloadOf(a.Name); id != rest.Payload && from.Spec().Addons().TurnedOn(a) {
			if rest.Upgraded == nil {
				rest.Upgraded = map[string]string{}
			}
			rest.Upgraded[a.Name] = id
		}
	}
	return rest
}

// takeBackPatches returns a value of addon-patches: the good patches of the failed add-ons, and the tried ones of the others.
func takeBackPatches(tried, good ledger.Addons, failed []Outcome) string {
	split := func(state ledger.Addons) (ofFailed, ofOthers []addon.Patch) {
		for _, p := range state.Spec().Addons().Patches {
			if slices.ContainsFunc(failed, func(o Outcome) bool { return slices.Contains(o.Targets, p.Target()) }) {
				ofFailed = append(ofFailed, p)
			} else {
				ofOthers = append(ofOthers, p)
			}
		}
		return ofFailed, ofOthers
	}
	goodOfFailed, _ := split(good)
	_, triedOfOthers := split(tried)
	mixed := catalog.FormatPatches(slices.Concat(goodOfFailed, triedOfOthers))
	// States are compared by their text, so a state's own text is kept where it means the same.
	for _, state := range []ledger.Addons{good, tried} {
		if catalog.FormatPatches(slices.Concat(split(state))) == mixed {
			return state.Master.Options[catalog.OptAddonPatches]
		}
	}
	return mixed
}
