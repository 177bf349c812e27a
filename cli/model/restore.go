package model

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/gossip"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/relation"
)

// journalFile is in a model's folder from the first machine of a restore to its end.
const journalFile = "restore.json"

// Restoration is a backup to bring a model back from.
type Restoration struct {
	// Model names the folder.
	Model string
	// Backup has been read, with Passphrase.
	Backup     backup.File
	Passphrase string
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

// journal is what a restore must not choose anew once its master has taken over.
type journal struct {
	// Source is a digest of the files that are restored.
	Source string `json:"source"`
	// Epoch is the one that the restore ends.
	Epoch        uint64    `json:"epoch"`
	OperatorSeed []byte    `json:"operatorSeed"`
	GossipKey    []byte    `json:"gossipKey"`
	Payload      string    `json:"payload"`
	Arrivals     []arrival `json:"arrivals"`
}

// Restore makes new masters, and new units for all others whose machines are gone.
// The agents take it from there. Until EndRestore, repeating it resumes it.
func (h Home) Restore(ctx context.Context, r Restoration, progress progress.Reporter) (*Model, error) {
	if r.Backup.Saved.Juju {
		return nil, fmt.Errorf("%s is the backup of a model of Juju's; run the %s action of a master there", r.Backup.Path, catalog.ActRestore)
	}
	m, err := h.at(r.Model)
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
	made := !host.Exists(m.dir)
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the folder of model %s: %w", m.Name, err)
	}
	unlock, err := m.lock(ctx, progress)
	if err != nil {
		return nil, err
	}
	defer unlock()
	made = made && !host.Exists(m.path(stateFile)) && !host.Exists(m.path(journalFile))
	w, base, err := m.vetRestore(ctx, r, progress)
	if err != nil && made {
		// A restore that is refused leaves no folder behind.
		return nil, errors.Join(err, os.RemoveAll(m.dir))
	} else if err != nil {
		return nil, err
	}
	if w.resumes() {
		progress.Note("Going on with the restore that was begun before")
		err = m.settleRestore(ctx, w.journal, r.Backup.Model(), w.Signed, progress)
	} else {
		err = m.rebuild(ctx, r, w, base, progress)
	}
	if err != nil {
		return nil, fmt.Errorf("%w\nRun the same command again to go on", err)
	}
	return m, nil
}

// EndRestore makes the next Restore a new one.
func (m *Model) EndRestore() error { return os.RemoveAll(m.path(journalFile)) }

// vetRestore finds all that there is to refuse, and changes nothing in the model.
func (m *Model) vetRestore(ctx context.Context, r Restoration, progress progress.Reporter) (w *wreck, base provider.Base, err error) {
	progress.Set("survivors", "asking what they know")
	if w, err = m.inspect(ctx, r, progress); err != nil || w.resumes() {
		return w, base, err
	}
	progress.Set("survivors", fmt.Sprintf("%d of %d units answer", len(w.Answering), len(w.Newest.Grants)))
	if err := w.check(r.Force); err != nil {
		return nil, base, err
	}
	arrivals, _ := w.replacements()
	for _, a := range arrivals {
		if _, err := m.Artifacts.Agent(a.Role); err != nil {
			return nil, base, err
		}
	}
	if err := errors.Join(m.Artifacts.CheckDriver(w.Newest.Spec), m.Machines.Provider.CheckHost(ctx, r.Report)); err != nil {
		return nil, base, err
	}
	if _, err := m.restoreOrders(r, w, arrivals); err != nil {
		return nil, base, err
	}
	dir := r.Payload
	if own, err := payload.Open(w.state.Payload); dir == "" && w.state.Payload != "" && err == nil && own.ID == w.Newest.Spec.Payload {
		dir = own.Dir
	} else if cached, ok := build.Find(m.Artifacts.Cache, w.Newest.Spec.Payload); dir == "" && ok {
		dir = cached.Dir
	}
	if base, err = m.buildBase(ctx, dir, w.Newest.Spec, progress); err != nil {
		return nil, base, err
	}
	if err := r.Backup.CheckPayload(base.Payload, w.Newest); err != nil {
		return nil, base, fmt.Errorf("cannot restore: %w; name its folder with --payload", err)
	}
	for _, f := range base.Payload.ForRole(catalog.Master) {
		if err := base.Payload.Verify(f); err != nil {
			return nil, base, err
		}
	}
	return w, base, nil
}

func (m *Model) rebuild(ctx context.Context, r Restoration, w *wreck, base provider.Base, progress progress.Reporter) error {
	if err := m.clearWreck(ctx, r, w, progress); err != nil {
		return err
	}
	j := journal{Source: w.source, Epoch: w.Newest.Version.Epoch, OperatorSeed: w.state.OperatorSeed, GossipKey: r.Backup.GossipKey, Payload: base.Payload.Dir}
	if len(j.OperatorSeed) != ed25519.SeedSize {
		j.OperatorSeed = random(ed25519.SeedSize)
	}
	if len(w.machines) == 0 {
		// No old unit is to hear of this model, should one be running somewhere.
		j.GossipKey = random(gossip.KeyBytes)
		if err := m.Balancer.Reset(ctx); err != nil {
			return err
		}
	}
	order := api.RestoreOrder{
		Passphrase: r.Passphrase, Known: w.Signed, GossipKey: j.GossipKey, Operator: ledger.KeyOf(ed25519.NewKeyFromSeed(j.OperatorSeed)),
	}
	j.Arrivals, order.Lost = w.replacements()
	for _, note := range w.notes() {
		progress.Note("WARNING " + note)
	}
	if err := host.Save(m.path(journalFile), j); err != nil {
		return err
	}
	var err error
	if order.Admit, err = m.enrolReplacements(ctx, r, w, j.Arrivals, base, progress); err != nil {
		return err
	}
	restored, err := m.revive(ctx, j.first(), r, order, progress)
	if err != nil {
		return err
	}
	for _, note := range restored.Notes {
		progress.Note("WARNING " + note)
	}
	return m.settleRestore(ctx, j, r.Backup.Model(), restored.Ledger, progress)
}

// first is the master that gets the data.
func (j journal) first() arrival {
	if i := slices.IndexFunc(j.Arrivals, func(a arrival) bool { return a.Role == catalog.Master }); i >= 0 {
		return j.Arrivals[i]
	}
	return arrival{}
}

// revive has the first master restore the data and start its agent.
func (m *Model) revive(ctx context.Context, first arrival, r Restoration, order api.RestoreOrder, progress progress.Reporter) (restored api.Restored, err error) {
	progress.Set(string(first.Unit), "restoring etcd's data")
	inbox := path.Join(api.StateDir(catalog.Master), "inbox")
	order.Unit, order.Backup = first.Unit, path.Join(inbox, "backup")
	files := []transfer.File{{From: r.Backup.Path, To: order.Backup}}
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

// settleRestore makes the folder that of the restored model, and installs the other new units.
func (m *Model) settleRestore(ctx context.Context, j journal, modelKey ledger.Key, signed ledger.Signed, progress progress.Reporter) error {
	// What an unreadable file held is lost either way.
	m.state, _ = host.Load[state](m.path(stateFile))
	m.state.Provider, m.state.ModelKey, m.state.Payload, m.state.Remote = m.Machines.Name(), modelKey, j.Payload, false
	m.state.OperatorSeed, m.state.GossipKey = j.OperatorSeed, j.GossipKey
	for _, a := range j.Arrivals {
		if !slices.Contains(m.state.Arrivals, a) {
			m.state.Arrivals = append(m.state.Arrivals, a)
		}
	}
	if err := host.Save(m.path(viewFile), relation.Batch{Ledger: signed}); err != nil {
		return err
	}
	if err := errors.Join(m.save(), m.load(), m.Machines.Confirm()); err != nil {
		return err
	}
	return m.settleArrivals(ctx, progress)
}
