package agent

import (
	"reflect"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// needsPass reports whether the view has changed since seen in a way that could change what a pass does.
// Of a peer's status, phases read only a master's state. The rest is for
// people, and is most of what gossip carries while units come up.
func needsPass(self ledger.Unit, seen, now relation.View) bool {
	if seen.Version != now.Version {
		return true
	}
	for _, g := range now.Grants {
		was, is := seen.Records[g.Unit], now.Records[g.Unit]
		if g.Unit != self && was.Counter != is.Counter && !reflect.DeepEqual(actedOn(g, was), actedOn(g, is)) {
			return true
		}
	}
	return false
}

// actedOn clears the fields of a record that no phase reads.
func actedOn(g ledger.Grant, r relation.Record) relation.Record {
	state := r.Status.State
	r.Counter, r.Status, r.Conditions, r.Warnings = 0, relation.Status{}, nil, nil
	if g.Role == catalog.Master {
		r.Status.State = state
	}
	return r
}
