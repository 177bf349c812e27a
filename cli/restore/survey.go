package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/relation"
)

// wreck is what a restore finds of a model.
type survey struct {
	backup.Survivors
	// source is a digest of the files that are to be restored.
	source   string
	state    model.State
	journal  journal
	machines []provider.Machine
	// abandoned are the machines of an earlier restore that came to nothing.
	abandoned []string
	// free are the hosts for the replacements.
	free []provider.Host
}

// inspect reads the model's folder and asks its units.
func inspect(ctx context.Context, m *model.Model, r Request, progress progress.Reporter) (w *survey, err error) {
	w = &survey{source: r.Backup.SHA256}
	view, viewErr := host.LoadCache[relation.Batch](m.Path(model.ViewFile))
	var stateErr, journalErr error
	w.state, stateErr = host.LoadCache[model.State](m.Path(model.StateFile))
	w.journal, journalErr = host.LoadCache[journal](m.Path(model.JournalFile))
	if err := errors.Join(viewErr, stateErr, journalErr); err != nil {
		return nil, err
	}
	other := fmt.Errorf("%s holds another model than the backup's; name another with -m", m.Dir)
	_, viewErr = ledger.Open(r.Backup.Model(), view.Ledger)
	if w.state.OperatorSeed != nil && w.state.ModelKey != r.Backup.Model() || view.Ledger != nil && errors.Is(viewErr, ledger.ErrSignature) {
		return nil, other
	}
	known := []ledger.Signed{r.Backup.Ledger, view.Ledger}
	if r.Snapshot != "" {
		if err := backup.CheckSnapshot(r.Snapshot); err != nil {
			return nil, err
		}
		_, saved, err := backup.SnapshotLedger(r.Snapshot, r.Backup.Model())
		sum, _, sumErr := payload.Checksum(r.Snapshot)
		if err := errors.Join(err, sumErr); err != nil {
			return nil, err
		}
		known, w.source = append(known, saved), w.source+sum
	}
	if err := m.Machines.Probe(ctx, r.AcceptNew, r.Force); err != nil {
		return nil, err
	}
	if w.free, err = m.Machines.Adopt(ctx, r.Source, progress); err != nil {
		return nil, err
	}
	if err := askSurvivors(ctx, m, r, w, known...); err != nil {
		return nil, err
	}
	proven := w.state.OperatorSeed != nil || view.Ledger != nil || slices.ContainsFunc(w.Newest.Grants, w.hasMachine)
	if !proven && len(w.machines) > 0 {
		return nil, other
	}
	return w, nil
}

func askSurvivors(ctx context.Context, m *model.Model, r Request, w *survey, known ...ledger.Signed) (err error) {
	if w.machines, err = m.Machines.List(ctx); err != nil {
		return err
	}
	var running []netip.Addr
	for _, machine := range w.machines {
		if machine.Running {
			running = append(running, machine.Address)
		}
	}
	if w.Survivors, err = backup.Survey(ctx, r.Backup.ModelKey, known, running, m.Machines.Dial); err != nil {
		return fmt.Errorf("cannot ask the survivors: %w", err)
	}
	w.abandoned = nil
	for _, a := range w.journal.Arrivals {
		used := slices.ContainsFunc(w.Newest.Grants, func(g ledger.Grant) bool { return g.Machine == a.Machine }) ||
			slices.ContainsFunc(w.Newest.Revoked, func(r ledger.Revocation) bool { return r.Machine == a.Machine })
		if !used {
			w.abandoned = append(w.abandoned, a.Machine)
		}
	}
	for _, h := range r.Hosts {
		if id, found := m.Machines.FindHost(h.Target); found && slices.Contains(w.abandoned, id) && !slices.Contains(w.free, h) {
			w.free = append(w.free, h)
		}
	}
	w.machines = slices.DeleteFunc(w.machines, func(m provider.Machine) bool { return slices.Contains(w.abandoned, m.ID) })
	return nil
}

func (w *survey) machine(g ledger.Grant) (provider.Machine, bool) {
	machine, ok := provider.Find(w.machines, g.Machine)
	return machine, ok && machine.Address == g.Address
}

func (w *survey) hasMachine(g ledger.Grant) bool { _, ok := w.machine(g); return ok }

func (w *survey) runs(g ledger.Grant) bool {
	machine, ok := w.machine(g)
	return ok && machine.Running
}

// resumes reports whether this very restore has got as far as a working master.
func (w *survey) resumes() bool {
	g, granted := w.Newest.Grant(w.journal.first().Unit)
	return granted && w.journal.Source == w.source && g.Since.Epoch > w.journal.Epoch && w.runs(g)
}

func (w *survey) names(match func(ledger.Grant) bool) string {
	var names []string
	for _, g := range w.Newest.Select(match) {
		names = append(names, string(g.Unit))
	}
	return strings.Join(names, ", ")
}

// stays reports whether a unit keeps its grant.
func (w *survey) stays(g ledger.Grant) bool { return g.Role != catalog.Master && w.hasMachine(g) }

func (w *survey) silent(g ledger.Grant) bool {
	return w.stays(g) && !w.Answers(g.Unit)
}

// check refuses a restore that could leave two control planes, or forget what the survivors know.
func (w *survey) check(force bool) error {
	elsewhere := func(g ledger.Grant) bool { return w.Answers(g.Unit) && !w.hasMachine(g) }
	if names := w.names(func(g ledger.Grant) bool { return g.Role == catalog.Master && w.Answers(g.Unit) && !w.runs(g) }); names != "" {
		return fmt.Errorf("the old control plane still answers (%s), on machines that this folder cannot stop; switch them off, or to operate that cluster see \"coven takeover\"", names)
	}
	if force {
		return nil
	}
	if names := w.names(func(g ledger.Grant) bool { return g.Role == catalog.Master && w.runs(g) }); names != "" {
		return fmt.Errorf("the old control plane still runs (%s), and its data is newer than the backup's; the masters' actions %s and %s mend it in place, and --force stops those machines and replaces them",
			names, catalog.ActRecoverQuorum, catalog.ActRestore)
	}
	if names := w.names(elsewhere); names != "" {
		return fmt.Errorf("%s survived, on machines that are not this folder's; restore in the COVEN_HOME that has them, list them in --hosts, or pass --force to make a new model without them", names)
	}
	if names := w.names(w.silent); names != "" && len(w.Answering) == 0 {
		return fmt.Errorf("no survivor answers (%s), so changes since the backup could be forgotten; start their machines, or pass --force", names)
	}
	return nil
}

func (w *survey) notes() (notes []string) {
	if names := w.names(w.silent); names != "" {
		notes = append(notes, "no answer from "+names+"; each keeps its grant, and rejoins when it is back")
	}
	if names := w.names(func(g ledger.Grant) bool { return g.Role == catalog.Ceph && !w.hasMachine(g) }); names != "" {
		notes = append(notes, "the machine of "+names+" is gone, and a backup holds no volume's data")
	}
	if names := w.names(func(g ledger.Grant) bool { return g.Role == catalog.Master && w.hasMachine(g) }); names != "" {
		notes = append(notes, "the disks of "+names+" are kept, and hold the cluster's keys; delete them with \"coven machine remove\"")
	}
	return notes
}

// replacements gives each lost unit that was to stay a new one. Units that shared a machine do so again.
func (w *survey) replacements() (arrivals []model.Arrival, lost []ledger.Unit) {
	nextUnit, nextMachine := maps.Clone(w.Newest.NextUnit), w.Newest.NextMachine
	for _, machine := range w.machines {
		if id, err := strconv.Atoi(machine.ID); err == nil {
			nextMachine = max(nextMachine, id+1)
		}
	}
	successors := map[string]string{}
	for _, g := range append(w.Newest.Masters(), w.Newest.Select(func(g ledger.Grant) bool { return g.Role != catalog.Master && !w.hasMachine(g) })...) {
		if lost = append(lost, g.Unit); !g.Alive() {
			continue
		}
		app := g.Unit.App()
		a := model.Arrival{Unit: ledger.NewUnit(app, nextUnit[app]), Role: g.Role, Machine: successors[g.Machine]}
		if nextUnit[app]++; a.Machine == "" {
			a.Machine, a.Fresh = strconv.Itoa(nextMachine), true
			successors[g.Machine] = a.Machine
			nextMachine++
		}
		arrivals = append(arrivals, a)
	}
	return arrivals, lost
}

// clearWreck stops the old masters and deletes what an earlier attempt made. Either
// may have made a ledger until then, so the survivors are asked once more.
func stopOldMachines(ctx context.Context, m *model.Model, r Request, w *survey, progress progress.Reporter) error {
	running := slices.DeleteFunc(w.Newest.Masters(), func(g ledger.Grant) bool { return !w.runs(g) })
	for _, g := range running {
		progress.Set(string(g.Unit), "stopping machine "+g.Machine)
		if err := m.Machines.Act(ctx, g.Machine, provider.Retire); err != nil {
			return err
		}
	}
	for _, id := range w.abandoned {
		if err := m.Machines.Abandon(ctx, id, progress); err != nil {
			return err
		}
	}
	if len(running)+len(w.abandoned) == 0 {
		return nil
	}
	return askSurvivors(ctx, m, r, w, w.Signed)
}
