// Package restore writes backups, and rebuilds a model from one after its masters are lost.
package restore

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"coven/cli/artifacts"
	"coven/cli/enrol"
	"coven/cli/model"
	"coven/cli/pending"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/gossip"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/pki"
)

// Request is a backup to bring a model back from.
type Request struct {
	// Model names the folder.
	Model string
	// Backup comes from Source.Read, with keep set.
	Backup Saved
	// Snapshot is a later snapshot of etcd to use with the backup's keys, or empty.
	Snapshot string
	// Payload is a payload's folder, or empty for the model's own or a pinned one.
	Payload string
	// Force stops old masters that run, and does without survivors that are silent.
	Force bool
	// Report takes what the check of the host finds.
	Report io.Writer
	provider.Source
}

// journal records a restore's choices, so that a repeated command makes the same ones.
type journal struct {
	// Source is a digest of the files that are restored.
	Source string `json:"source"`
	// Name is the backup's name where it was found.
	Name string `json:"name,omitempty"`
	// Epoch is the one that the restore ends.
	Epoch        uint64          `json:"epoch"`
	OperatorSeed []byte          `json:"operatorSeed"`
	GossipKey    []byte          `json:"gossipKey"`
	Payload      string          `json:"payload"`
	Arrivals     []model.Arrival `json:"arrivals"`
}

// Run makes new masters, and replaces the other units whose machines are gone. The agents do
// the rest. Until End is called, running it again resumes the same restore.
func Run(ctx context.Context, h model.Home, r Request, progress progress.Reporter) (*model.Model, error) {
	if r.Backup.Saved.Juju {
		return nil, fmt.Errorf("%s is the backup of a model of Juju's; run the %s action of a master there", r.Backup.Path, catalog.ActRestore)
	}
	m, err := h.At(r.Model)
	if err != nil {
		return nil, err
	}
	// A folder that has lost its state may still have the machines.
	if machines, _ := m.Machines.List(ctx); len(machines) > 0 {
		err = m.Machines.CheckSource(r.Source)
	} else {
		err = m.Machines.Choose(r.Source)
	}
	if err != nil {
		return nil, err
	}
	release, err := m.Machines.Provider.Elevate(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	made := !host.Exists(m.Dir)
	unlock, err := m.CreateLocked(ctx, progress)
	if err != nil {
		return nil, err
	}
	defer unlock()
	made = made && !host.Exists(m.Path(model.StateFile)) && !host.Exists(m.Path(model.JournalFile))
	found, base, err := preflight(ctx, m, r, progress)
	if err != nil && made {
		// A restore that is refused leaves no folder behind.
		return nil, errors.Join(err, os.RemoveAll(m.Dir))
	} else if err != nil {
		return nil, err
	}
	if found.resumes() {
		progress.Note("Going on with the restore that was begun before")
		err = adoptRestored(ctx, m, found.journal, r.Backup.Model(), found.Signed, progress)
	} else {
		err = rebuild(ctx, m, r, found, base, progress)
	}
	if err != nil {
		return nil, fmt.Errorf("%w\nRun the same command again to go on", err)
	}
	return m, nil
}

// End finishes a restore, so that the next Run starts a new one.
func End(m *model.Model) error { return os.RemoveAll(m.Path(model.JournalFile)) }

// preflight makes every check that can refuse a restore, and changes nothing in the model.
func preflight(ctx context.Context, m *model.Model, r Request, progress progress.Reporter) (found *survey, base provider.Base, err error) {
	progress.Set("survivors", "asking what they know")
	if found, err = inspect(ctx, m, r, progress); err != nil || found.resumes() {
		return found, base, err
	}
	progress.Set("survivors", fmt.Sprintf("%d of %d units answer", len(found.Answering), len(found.Newest.Grants)))
	if err := found.check(r.Force); err != nil {
		return nil, base, err
	}
	arrivals, _ := found.replacements()
	for _, a := range arrivals {
		if _, err := m.Artifacts.Agent(a.Role); err != nil {
			return nil, base, err
		}
	}
	if err := errors.Join(m.Artifacts.CheckDriver(found.Newest.Spec), m.Machines.Provider.CheckHost(ctx, r.Report)); err != nil {
		return nil, base, err
	}
	if _, err := orderReplacements(m, r, found, arrivals); err != nil {
		return nil, base, err
	}
	dir := r.Payload
	if own, err := payload.Open(found.state.Payload); dir == "" && found.state.Payload != "" && err == nil && own.ID == found.Newest.Spec.Payload {
		dir = own.Dir
	} else if cached, ok := build.Find(m.Artifacts.Cache, found.Newest.Spec.Payload); dir == "" && ok {
		dir = cached.Dir
	}
	if base, err = enrol.BuildBase(ctx, m, dir, progress); err != nil {
		return nil, base, err
	}
	if err := r.Backup.CheckPayload(base.Payload, found.Newest); err != nil {
		return nil, base, fmt.Errorf("cannot restore: %w; name its folder with --payload", err)
	}
	for _, f := range base.Payload.ForRole(catalog.Master) {
		if err := base.Payload.Verify(f); err != nil {
			return nil, base, err
		}
	}
	return found, base, nil
}

func rebuild(ctx context.Context, m *model.Model, r Request, found *survey, base provider.Base, progress progress.Reporter) error {
	if err := stopOldMachines(ctx, m, r, found, progress); err != nil {
		return err
	}
	j := journal{Source: found.source, Name: r.Backup.name, Epoch: found.Newest.Version.Epoch, OperatorSeed: found.state.OperatorSeed, GossipKey: r.Backup.GossipKey, Payload: base.Payload.Dir}
	if len(j.OperatorSeed) != ed25519.SeedSize {
		j.OperatorSeed = pki.RandomBytes(ed25519.SeedSize)
	}
	if len(found.machines) == 0 {
		// A new gossip key keeps out any old unit that still runs somewhere.
		j.GossipKey = pki.RandomBytes(gossip.KeyBytes)
		if err := m.Balancer.Reset(ctx); err != nil {
			return err
		}
	}
	order := api.RestoreOrder{Known: found.Signed, GossipKey: j.GossipKey, Operator: ledger.KeyOf(ed25519.NewKeyFromSeed(j.OperatorSeed))}
	j.Arrivals, order.Lost = found.replacements()
	for _, note := range found.notes() {
		progress.Note("WARNING " + note)
	}
	if err := host.Save(m.Path(model.JournalFile), j); err != nil {
		return err
	}
	var err error
	if order.Admit, err = enrolReplacements(ctx, m, r, found, j.Arrivals, base, progress); err != nil {
		return err
	}
	order.Subnets = m.Machines.Provider.Subnets()
	restored, err := restoreData(ctx, m, j.first(), r, order, progress)
	if err != nil {
		return err
	}
	for _, note := range restored.Notes {
		progress.Note("WARNING " + note)
	}
	return adoptRestored(ctx, m, j, r.Backup.Model(), restored.Ledger, progress)
}

// first is the master that gets the data.
func (j journal) first() model.Arrival {
	if i := slices.IndexFunc(j.Arrivals, func(a model.Arrival) bool { return a.Role == catalog.Master }); i >= 0 {
		return j.Arrivals[i]
	}
	return model.Arrival{}
}

// restoreData has the first master restore the data and start its agent.
func restoreData(ctx context.Context, m *model.Model, first model.Arrival, r Request, order api.RestoreOrder, progress progress.Reporter) (restored api.Restored, err error) {
	progress.Set(string(first.Unit), "restoring etcd's data")
	inbox := path.Join(api.StateDir(catalog.Master), "inbox")
	order.Unit, order.Backup = first.Unit, api.BackupSource{Location: catalog.Location{Path: path.Join(inbox, "backup")}, FileKey: r.Backup.Key}
	files := []transfer.File{{From: r.Backup.local, To: order.Backup.Location.Path}}
	if r.Snapshot != "" {
		order.Snapshot = path.Join(inbox, "snapshot")
		files = append(files, transfer.File{From: r.Snapshot, To: order.Snapshot})
	}
	machine := m.Machines.Machine(first.Machine)
	if err = machine.Upload(ctx, files); err == nil {
		restored, err = transfer.Ask[api.Restored](ctx, machine, order, host.Bin(catalog.Master.Agent()), api.RestoreCommand)
	}
	if err == nil {
		_, err = machine.Run(ctx, nil, "rm", "-rf", inbox)
	}
	if err != nil {
		return restored, fmt.Errorf("cannot restore on %s: %w", first.Unit, err)
	}
	return restored, nil
}

// adoptRestored makes the folder that of the restored model, and installs the other new units.
func adoptRestored(ctx context.Context, m *model.Model, j journal, modelKey ledger.Key, signed ledger.Signed, progress progress.Reporter) error {
	// A state file that cannot be read is replaced.
	m.State, _ = host.Load[model.State](m.Path(model.StateFile))
	m.State.Provider, m.State.ModelKey, m.State.Payload, m.State.Remote = m.Machines.Name(), modelKey, j.Payload, false
	m.State.OperatorSeed, m.State.GossipKey = j.OperatorSeed, j.GossipKey
	for _, a := range j.Arrivals {
		if !slices.Contains(m.State.Arrivals, a) {
			m.State.Arrivals = append(m.State.Arrivals, a)
		}
	}
	if err := m.Init(m.State, signed); err != nil {
		return err
	}
	if err := m.Machines.Confirm(); err != nil {
		return err
	}
	if err := rejoinSurvivors(ctx, m, progress); err != nil {
		return err
	}
	return pending.Arrivals(ctx, m, progress)
}

// orderReplacements asks for the machines of a restore's new units.
func orderReplacements(m *model.Model, r Request, found *survey, arrivals []model.Arrival) (orders []provider.Order, err error) {
	constraints, err := m.Machines.Constraints()
	if err != nil {
		return nil, err
	}
	fresh := slices.DeleteFunc(slices.Clone(arrivals), func(a model.Arrival) bool { return !a.Fresh })
	var apps []string
	for _, a := range fresh {
		apps = append(apps, a.Unit.App())
	}
	assigned := enrol.AssignHosts(apps, found.free)
	if err := enrol.TooFewHosts(apps, assigned); err != nil && m.Machines.NeedsHosts() {
		return nil, err
	}
	for i, a := range fresh {
		orders = append(orders, enrol.NewOrder(a, r.Source, assigned[i], constraints[apps[i]]))
	}
	return orders, nil
}

// enrolReplacements fails if any machine is left out, since the restore cannot add it later.
func enrolReplacements(ctx context.Context, m *model.Model, r Request, found *survey, arrivals []model.Arrival, base provider.Base, progress progress.Reporter) (_ []ledger.Enrolment, err error) {
	s := found.Newest.Spec
	e := enrol.Job{Source: r.Source, Arrivals: arrivals, Payload: base.Payload, Spec: s, Ceph: artifacts.NeedsCeph(s) || found.Newest.UsesCeph()}
	for _, g := range found.Newest.Select(found.stays) {
		e.Members = append(e.Members, provider.Member{Grant: g})
	}
	if e.Orders, err = orderReplacements(m, r, found, arrivals); err == nil {
		err = m.Machines.Provider.SetUp(ctx, base, s.Cluster())
	}
	if err != nil {
		return nil, err
	}
	e.Spec, _ = found.Newest.SpecIn(m.Machines.Provider.Subnets())
	enrolments, missed, err := e.Run(ctx, m, progress)
	return enrolments, errors.Join(missed, err)
}
