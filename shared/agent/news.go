package agent

import (
	"reflect"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// isNews reports whether a pass of the unit could do otherwise on now than it did
// on seen. Of a peer's status, phases read only a master's state; the rest is for
// people, and is most of what gossip carries while units come up.
func isNews(self ledger.Unit, seen, now relation.View) bool {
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

func actedOn(g ledger.Grant, r relation.Record) relation.Record {
	state := r.Status.State
	r.Counter, r.Status, r.Conditions, r.Warnings = 0, relation.Status{}, nil, nil
	if g.Role == catalog.Master {
		r.Status.State = state
	}
	return r
}
