package ledger

import (
	"maps"
	"slices"
)

// keptRevocations is how many removed units the ledger names, besides those that are fenced.
const keptRevocations = 256

// Forgotten sums up the revocations that have left the ledger's list.
type Forgotten struct {
	// Below has a number for each application. A unit with a lower number and no grant was removed.
	Below map[string]int `json:"below,omitempty"`
	// Nodes counts the nodes among them.
	Nodes int `json:"nodes,omitempty"`
}

// forgetOldRevocations bounds the list. A fenced unit stays in it, since its key must still be able to report that its machine is clean.
func forgetOldRevocations(l *Ledger) {
	old := len(l.Revoked) - keptRevocations
	if old <= 0 {
		return
	}
	var fenced []Revocation
	below := map[string]int{}
	maps.Copy(below, l.Forgotten.Below)
	for _, r := range l.Revoked[:old] {
		if slices.ContainsFunc(l.Fences, func(f Fence) bool { return f.Unit == r.Unit }) {
			fenced = append(fenced, r)
			continue
		}
		below[r.Unit.App()] = max(below[r.Unit.App()], r.Unit.Number()+1)
		if r.Node != "" {
			l.Forgotten.Nodes++
		}
	}
	l.Revoked, l.Forgotten.Below = append(fenced, l.Revoked[old:]...), below
}

func isListedAsRevoked(l Ledger, unit Unit) bool {
	return slices.ContainsFunc(l.Revoked, func(r Revocation) bool { return r.Unit == unit })
}
