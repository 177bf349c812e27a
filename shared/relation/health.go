package relation

import (
	"cmp"
	"slices"
	"strings"

	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
)

const (
	codeUnitLost     health.Code = "unit-lost"
	codeQuorumAtRisk health.Code = "quorum-at-risk"
	codeLoneMaster   health.Code = "lone-master"
	codeRotation     health.Code = "rotation"
	// codeOther is for what a record says in words alone, outside any phase.
	codeOther health.Code = "other"
)

// StatusOf is the status of a unit with these conditions. With no fault it is active, and has the message.
func StatusOf(conditions health.List, message string) Status {
	faults := conditions.Sorted().Faults()
	if len(faults) == 0 {
		return Status{State: Active, Message: message}
	}
	return Status{State: State(faults[0].Severity), Phase: faults[0].Phase, Message: faults.Summary()}
}

// Health returns the unit's conditions, the worst root cause first. It includes
// what the record says only in words, such as the step that a busy unit is at.
func (r Record) Health() health.List {
	all := slices.Clone(r.Conditions)
	if s := r.Status; len(all.Faults()) == 0 && slices.Contains([]State{Error, Blocked, Maintenance, Waiting}, s.State) {
		all = append(all, health.Condition{Code: cmp.Or(health.Code(s.Phase), codeOther), Severity: health.Severity(s.State), Phase: s.Phase, Cause: s.Message})
	}
	for _, warning := range r.Warnings {
		all = append(all, health.Warning(codeOther, "%s", warning))
	}
	return all.Sorted()
}

// maxNamed bounds the lost units that a condition names.
const maxNamed = 5

// ApplicationHealth returns what is wrong with an application as a whole, which no one unit of it can say.
func (v View) ApplicationHealth(app string, lost func(ledger.Unit) bool) (conditions health.List) {
	units := v.Select(func(g ledger.Grant) bool { return g.Unit.App() == app && g.Alive() })
	var missing []string
	for _, g := range units {
		// A unit that was never heard from is still being installed.
		if _, heard := v.Records[g.Unit]; heard && lost(g.Unit) {
			missing = append(missing, string(g.Unit))
		}
	}
	if len(missing) > 0 {
		conditions = append(conditions, health.Waiting(codeUnitLost, "%d of %d units lost: %s", len(missing), len(units), strings.Join(missing[:min(len(missing), maxNamed)], ", ")))
	}
	if v.Spec.Applications[app].Role != catalog.Master {
		return conditions
	}
	conditions = append(conditions, v.rotationHealth()...)
	voters, serving := 0, 0
	for _, g := range units {
		if r := v.Records[g.Unit]; r.Peers != nil && r.Peers.Etcd == Voter {
			if voters++; !lost(g.Unit) && (r.Rollout == nil || r.Rollout.Healthy) {
				serving++
			}
		}
	}
	switch {
	case serving != voters/2+1:
	case voters == 1:
		conditions = append(conditions, health.Info(codeLoneMaster, "the API stops if this one master does"))
	default:
		conditions = append(conditions, health.Warning(codeQuorumAtRisk, "the next loss of a master would end etcd's quorum"))
	}
	return conditions
}

// rotationHealth tells of work on the cluster's keys. It is a warning if that may need an operator.
func (v View) rotationHealth() health.List {
	what, waits := "bringing the restored data up to the present keys", v.Waits().Keys
	if r := v.Keys.Rotation; r != nil && !v.Keys.Restored {
		what = r.String()
	} else if !v.Keys.Restored {
		return nil
	}
	if waits.Fix != "" {
		return health.List{health.Warning(codeRotation, "%s: %s", what, waits.Cause).WithFix("%s", waits.Fix)}
	}
	return health.List{health.Info(codeRotation, "%s", what)}
}
