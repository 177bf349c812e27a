package ledger

import (
	"fmt"
	"slices"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// keptReservations is how many a ledger remembers. A front end repeats one for seconds only.
const keptReservations = 16

// Reservation takes unit and machine numbers, which are then never given again.
type Reservation struct {
	// ID, if set, makes the reservation safe to repeat when its answer was lost.
	ID       string `json:"id,omitempty"`
	App      string `json:"app"`
	Units    int    `json:"units"`
	Machines int    `json:"machines"`
}

// Reserved is the numbers that a reservation took.
type Reserved struct {
	ID           string `json:"id"`
	FirstUnit    int    `json:"firstUnit"`
	FirstMachine int    `json:"firstMachine"`
}

// Reservation returns what the reservation with that ID took.
func (l Ledger) Reservation(id string) (Reserved, bool) {
	if i := slices.IndexFunc(l.Reserved, func(r Reserved) bool { return r.ID == id }); i >= 0 {
		return l.Reserved[i], true
	}
	return Reserved{}, false
}

func reserve(l *Ledger, r Reservation) error {
	if _, repeated := l.Reservation(r.ID); repeated {
		return nil
	}
	app, err := l.Application(r.App)
	if err != nil {
		return err
	}
	if r.Units < 1 || r.Machines < 0 || r.Machines > r.Units || r.Units > spec.MaxUnits-len(l.Grants) {
		return fmt.Errorf("cannot add %d units to %d: a model holds at most %d", r.Units, len(l.Grants), spec.MaxUnits)
	}
	if c := l.Spec.Cluster(); app.Role.IsNode() && len(l.Nodes())+r.Units > c.MaxNodes() {
		return fmt.Errorf("cannot add %d nodes to %d: %s %s has room for %d; %s",
			r.Units, len(l.Nodes()), catalog.OptPodCIDR, c.ScarcestPodRanges(), c.MaxNodes(), AddRangeAdvice(*l, catalog.OptPodCIDR, c.ScarcestPodRanges()))
	}
	if app.Role == catalog.Ceph && (r.Units > 1 || hasUnits(*l, r.App)) {
		return errOneCeph
	}
	if r.ID != "" {
		kept := l.Reserved[max(0, len(l.Reserved)+1-keptReservations):]
		l.Reserved = append(slices.Clone(kept), Reserved{ID: r.ID, FirstUnit: l.NextUnit[r.App], FirstMachine: l.NextMachine})
	}
	l.NextUnit[r.App] += r.Units
	l.NextMachine += r.Machines
	return nil
}
