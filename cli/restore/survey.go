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

// survey is what a restore finds of a model.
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
func inspect(ctx context.Context, m *model.Model, r Request, progress progress.Reporter) (found *survey, err error) {
	found = &survey{source: r.Backup.SHA256}
	view, viewErr := host.LoadCache[relation.Batch](m.Path(model.ViewFile))
	var stateErr, journalErr error
	found.state, stateErr = host.LoadCache[model.State](m.Path(model.StateFile))
	found.journal, journalErr = host.LoadCache[journal](m.Path(model.JournalFile))
	if err := errors.Join(viewErr, stateErr, journalErr); err != nil {
		return nil, err
	}
	other := fmt.Errorf("%s holds another model than the backup's; name another with -m", m.Dir)
	_, viewErr = ledger.Open(r.Backup.Model(), view.Ledger)
	if found.state.OperatorSeed != nil && found.state.ModelKey != r.Backup.Model() || view.Ledger != nil && errors.Is(viewErr, ledger.ErrSignature) {
		return nil, other
	}
	known := []ledger.Signed{r.Backup.Ledger}
	if r.Snapshot != "" {
		if err := backup.CheckSnapshot(r.Snapshot); err != nil {
			return nil, err
		}
		_, saved, err := backup.SnapshotLedger(r.Snapshot, r.Backup.Model())
		sum, _, sumErr := payload.Checksum(r.Snapshot)
		if err := errors.Join(err, sumErr); err != nil {
			return nil, err
		}
		known, found.source = append(known, saved), found.source+sum
	}
	if err := m.Machines.Probe(ctx, r.AcceptNew, r.Force); err != nil {
		return nil, err
	}
	if found.free, err = m.Machines.Adopt(ctx, r.Source, progress); err != nil {
		return nil, err
	}
	if err := askSurvivors(ctx, m, r, found, append(known, view.Ledger)...); err != nil {
		return nil, err
	}
	proven := found.state.OperatorSeed != nil || view.Ledger != nil || slices.ContainsFunc(found.Newest.Grants, found.hasMachine)
	if !proven && len(found.machines) > 0 {
		return nil, other
	}
	return found, nil
}

func askSurvivors(ctx context.Context, m *model.Model, r Request, found *survey, known ...ledger.Signed) (err error) {
	if found.machines, err = m.Machines.List(ctx); err != nil {
		return err
	}
	var running []netip.Addr
	for _, machine := range found.machines {
		if machine.Running {
			running = append(running, machine.Address)
		}
	}
	if found.Survivors, err = backup.Survey(ctx, r.Backup.ModelKey, known, running, m.Machines.Dial); err != nil {
		return fmt.Errorf("cannot ask the survivors: %w", err)
	}
	found.abandoned = nil
	for _, a := range found.journal.Arrivals {
		used := slices.ContainsFunc(found.Newest.Grants, func(g ledger.Grant) bool { return g.Machine == a.Machine }) ||
			slices.ContainsFunc(found.Newest.Revoked, func(r ledger.Revocation) bool { return r.Machine == a.Machine })
		if !used {
			found.abandoned = append(found.abandoned, a.Machine)
		}
	}
	for _, h := range r.Hosts {
		if id, enrolled := m.Machines.FindHost(h.Target); enrolled && slices.Contains(found.abandoned, id) && !slices.Contains(found.free, h) {
			found.free = append(found.free, h)
		}
	}
	found.machines = slices.DeleteFunc(found.machines, func(m provider.Machine) bool { return slices.Contains(found.abandoned, m.ID) })
	return nil
}

func (found *survey) machine(g ledger.Grant) (provider.Machine, bool) {
	machine, ok := provider.Find(found.machines, g.Machine)
	return machine, ok && machine.Address == g.Address
}

func (found *survey) hasMachine(g ledger.Grant) bool { _, ok := found.machine(g); return ok }

func (found *survey) runs(g ledger.Grant) bool {
	machine, ok := found.machine(g)
	return ok && machine.Running
}

// resumes reports whether an earlier run of the same restore got as far as a working master.
func (found *survey) resumes() bool {
	g, granted := found.Newest.Grant(found.journal.first().Unit)
	return granted && found.journal.Source == found.source && g.Since.Epoch > found.journal.Epoch && found.runs(g)
}

func (found *survey) names(match func(ledger.Grant) bool) string {
	var names []string
	for _, g := range found.Newest.Select(match) {
		names = append(names, string(g.Unit))
	}
	return strings.Join(names, ", ")
}

// stays reports whether a unit keeps its grant.
func (found *survey) stays(g ledger.Grant) bool {
	return g.Role != catalog.Master && found.hasMachine(g)
}

func (found *survey) silent(g ledger.Grant) bool {
	return found.stays(g) && !found.Answers(g.Unit)
}

// check refuses a restore that could leave two control planes, or forget what the survivors know.
func (found *survey) check(force bool) error {
	elsewhere := func(g ledger.Grant) bool { return found.Answers(g.Unit) && !found.hasMachine(g) }
	if names := found.names(func(g ledger.Grant) bool { return g.Role == catalog.Master && found.Answers(g.Unit) && !found.runs(g) }); names != "" {
		return fmt.Errorf("the old control plane still answers (%s), on machines that this folder cannot stop; switch them off, or to operate that cluster see \"coven takeover\"", names)
	}
	if force {
		return nil
	}
	if names := found.names(func(g ledger.Grant) bool { return g.Role == catalog.Master && found.runs(g) }); names != "" {
		return fmt.Errorf("the old control plane still runs (%s), and its data is newer than the backup's; the masters' actions %s and %s mend it in place, and --force stops those machines and replaces them",
			names, catalog.ActRecoverQuorum, catalog.ActRestore)
	}
	if names := found.names(elsewhere); names != "" {
		return fmt.Errorf("%s survived, on machines that are not this folder's; restore in the COVEN_HOME that has them, list them in --hosts, or pass --force to make a new model without them", names)
	}
	if names := found.names(found.silent); names != "" && len(found.Answering) == 0 {
		return fmt.Errorf("no survivor answers (%s), so changes since the backup could be forgotten; start their machines, or pass --force", names)
	}
	return nil
}

func (found *survey) notes() (notes []string) {
	if names := found.names(found.silent); names != "" {
		notes = append(notes, "no answer from "+names+"; each keeps its grant, and rejoins when it is back")
	}
	if names := found.names(func(g ledger.Grant) bool { return g.Role == catalog.Ceph && !found.hasMachine(g) }); names != "" {
		notes = append(notes, "the machine of "+names+" is gone, and a backup holds no volume's data")
	}
	if names := found.names(func(g ledger.Grant) bool { return g.Role == catalog.Master && found.hasMachine(g) }); names != "" {
		notes = append(notes, "the disks of "+names+" are kept, and hold the cluster's keys; delete them with \"coven machine remove\", and if they may have been read, run \"coven rotate all\"")
	}
	return notes
}

// replacements plans a new unit for each lost one that was not being removed. Units that shared a machine share one again.
func (found *survey) replacements() (arrivals []model.Arrival, lost []ledger.Unit) {
	nextUnit, nextMachine := maps.Clone(found.Newest.NextUnit), found.Newest.NextMachine
	for _, machine := range found.machines {
		if id, err := strconv.Atoi(machine.ID); err == nil {
			nextMachine = max(nextMachine, id+1)
		}
	}
	successors := map[string]string{}
	for _, g := range append(found.Newest.Masters(), found.Newest.Select(func(g ledger.Grant) bool { return g.Role != catalog.Master && !found.hasMachine(g) })...) {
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

// stopOldMachines stops the old masters, and deletes the machines of an earlier attempt. Both
// could commit to the ledger until they stopped, so it then asks the survivors again.
func stopOldMachines(ctx context.Context, m *model.Model, r Request, found *survey, progress progress.Reporter) error {
	running := slices.DeleteFunc(found.Newest.Masters(), func(g ledger.Grant) bool { return !found.runs(g) })
	for _, g := range running {
		progress.Set(string(g.Unit), "stopping machine "+g.Machine)
		if err := m.Machines.Act(ctx, g.Machine, provider.Retire); err != nil {
			return err
		}
	}
	for _, id := range found.abandoned {
		if err := m.Machines.Abandon(ctx, id, progress); err != nil {
			return err
		}
	}
	if len(running)+len(found.abandoned) == 0 {
		return nil
	}
	return askSurvivors(ctx, m, r, found, found.Signed)
}
