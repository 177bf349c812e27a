package api

import (
	"fmt"

	"coven/shared/ledger"
)

// With gives each revision its author and its events. An event from before the oldest revision goes to that one.
func (h History) With(events []ledger.Event) History {
	if len(h) == 0 {
		return h
	}
	for _, e := range events {
		at := 0
		for at+1 < len(h) && h[at+1].Spec.Revision <= e.Revision {
			at++
		}
		if e.Revised && e.Revision == h[at].Spec.Revision {
			h[at].By = e.By
		}
		if len(e.Changes) > 0 {
			h[at].Events = append(h[at].Events, e)
		}
	}
	return h
}

// Item is what somebody did at one time.
type Item struct {
	// Revision is the number of the spec that it made, or "".
	Revision string
	ledger.Stamp
	Changes []string
}

// Timeline lists the revisions and the events, oldest first.
func (h History) Timeline() (items []Item) {
	for _, entry := range h {
		made := Item{Revision: fmt.Sprint(entry.Spec.Revision), Stamp: ledger.Stamp{By: entry.By, Time: entry.Time}, Changes: entry.Summary()}
		var later []Item
		for _, e := range entry.Events {
			switch item := (Item{Stamp: e.Stamp, Changes: e.Changes}); {
			case e.Revision < entry.Spec.Revision:
				items = append(items, item)
			case !e.Revised || e.Revision > entry.Spec.Revision:
				later = append(later, item)
			case len(entry.Changes) == 0 && entry.Spec.Revision > 1:
				made.Changes = e.Changes
			default:
				made.Changes = append(made.Changes, e.Changes...)
			}
		}
		items = append(append(items, made), later...)
	}
	return items
}
