package master

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/membership"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/shared/waiting"
)

// restore goes back to a backup or a snapshot, on a master that has joined.
func (m *master) restore(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
	if err := absolute(args, catalog.ParamPath, catalog.ParamPassphraseFile); err != nil {
		return nil, err
	}
	scratch, done, err := m.scratch()
	if err != nil {
		return nil, err
	}
	defer done()
	log("checking " + args[catalog.ParamPath])
	snapshot, b, err := m.openSaved(args, scratch)
	if err != nil {
		return nil, err
	}
	r, keys, err := m.takeStock(ctx, args, log)
	if err != nil {
		return nil, err
	}
	quorum := m.quorum(ctx, keys, r)
	if quorum != nil && !args.Bool(catalog.ParamForce) {
		return nil, fmt.Errorf("etcd works, and a restore undoes every write since %s was saved; if that is what you want, add %s=true", args[catalog.ParamPath], catalog.ParamForce)
	}
	if b != nil {
		pl, err := node.Payload(r.survivors.Newest.Spec.Payload)
		if err == nil {
			err = b.CheckPayload(pl, r.survivors.Newest)
		}
		if err == nil {
			err = m.Deposit(b.Vault)
		}
		if err != nil {
			return nil, err
		}
	}
	if quorum != nil {
		release, err := quorum.ClaimRestore(ctx, m.Name)
		if err != nil {
			return nil, fmt.Errorf("cannot restore: %w", err)
		}
		defer release()
		if args.Bool(catalog.ParamSaveFirst) {
			kept := m.Path(snapshotsDir, beforeRestore+time.Now().UTC().Format(stampLayout)+".db")
			log("saving the present data as " + kept)
			if err := quorum.Snapshot(ctx, kept); err != nil {
				return nil, fmt.Errorf("nothing was restored: %w; to do without it, add %s=false", err, catalog.ParamSaveFirst)
			}
		}
	}
	r.snapshot = snapshot
	results, err := m.reviveHere(ctx, r, log, func() error { return nil })
	// Tries that fail must not push out the snapshot of the data from before the first.
	if err == nil {
		if err := pruneNamed(m.Path(snapshotsDir), beforeRestore, snapshot); err != nil {
			log(err.Error())
		}
	}
	return results, err
}

// openSaved checks the file that an action names, and returns the path of its
// snapshot. For a bare snapshot there is no backup to return.
func (m *master) openSaved(args catalog.Args, scratch string) (snapshot string, b *backup.File, err error) {
	path := args[catalog.ParamPath]
	encrypted, err := backup.IsEncrypted(path)
	switch {
	case err != nil:
		return "", nil, fmt.Errorf("cannot restore: %w", err)
	case !encrypted:
		return path, nil, backup.CheckSnapshot(path)
	case args[catalog.ParamPassphraseFile] == "":
		return "", nil, fmt.Errorf("%s is encrypted; add %s=PATH", path, catalog.ParamPassphraseFile)
	}
	passphrase, err := backup.ReadPassphrase(args[catalog.ParamPassphraseFile])
	if err != nil {
		return "", nil, err
	}
	file, err := unpack(path, passphrase, scratch)
	if err == nil && file.Model() != m.Store.Model() {
		err = otherModel(file)
	}
	return scratch, &file, err
}

func otherModel(b backup.File) error {
	return fmt.Errorf("%s is the backup of another cluster, model %s of %s; use one of this cluster's", b.Path, b.Saved.Model, b.Taken.Format(time.DateOnly))
}

// recoverQuorum is a restore from all that this master holds.
func (m *master) recoverQuorum(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
	r, keys, err := m.takeStock(ctx, args, log)
	if err != nil {
		return nil, err
	}
	if m.quorum(ctx, keys, r) != nil {
		return nil, errors.New("etcd has its quorum, so there is nothing to recover; take a dead master out with remove-unit --force")
	}
	if !(etcd.Folder{}).Data().Of(r.survivors.Newest.Cluster) {
		return nil, fmt.Errorf("%s lacks the cluster's data; run this on another master, or run the %s action", m.Name, catalog.ActRestore)
	}
	// A member that does not run cannot be compared, and is the operator's choice.
	if own, err := keys.Etcd.Status(ctx, m.Grant().Address); err == nil {
		for _, g := range m.fellows(r) {
			if s, err := keys.Etcd.Status(ctx, g.Address); err == nil && !s.Learner && s.Committed > own.Committed {
				return nil, fmt.Errorf("%s holds later writes than %s; run this there", g.Unit, m.Name)
			}
		}
	}
	snapshot, done, err := m.scratch()
	if err != nil {
		return nil, err
	}
	defer done()
	r.snapshot = snapshot
	// If this fails or is killed, the next pass starts the control plane again as it was.
	return m.reviveHere(ctx, r, log, func() error {
		if err := m.pods.Stop(ctx, &phase.Pass{Announce: func(_, what string) { m.Log.Info(what) }}); err != nil {
			return err
		}
		log("reading this master's data")
		return keys.Etcd.Salvage(ctx, etcd.MemberOf(m.Grant()), snapshot)
	})
}

// takeStock finds the survivors. Silence proves nothing, so the operator must
// name each master that is to be revoked.
func (m *master) takeStock(ctx context.Context, args catalog.Args, log func(string)) (r revival, keys *secrets.Keys, err error) {
	if keys, err = m.secrets.Founded(); err != nil {
		return r, nil, err
	}
	if err := m.checkGroundwork(); err != nil {
		return r, nil, err
	}
	log("asking the other units what they know")
	r = revival{self: m.Name, keys: keys.Authority}
	if r.survivors, err = backup.Survey(ctx, keys.Authority.ModelKey(), []ledger.Signed{m.Store.SignedLedger()}, nil, nil); err != nil {
		return r, nil, err
	}
	l := r.survivors.Newest
	for _, name := range strings.Fields(strings.ReplaceAll(args[catalog.ParamLost], ",", " ")) {
		unit := ledger.Unit(name)
		if l.IsRevoked(unit) {
			continue
		}
		g, err := l.Find(unit)
		switch {
		case err != nil:
			return r, nil, err
		case g.Role != catalog.Master:
			return r, nil, fmt.Errorf("%s is no master; leave it out, and remove it afterwards", unit)
		case unit == m.Name || r.survivors.Answers(unit):
			return r, nil, fmt.Errorf("%s is not lost, since it answers; leave it out", unit)
		}
		if err := checkDown(ctx, keys.Etcd, g); err != nil {
			return r, nil, err
		}
		r.Lost = append(r.Lost, unit)
	}
	var silent []string
	for _, g := range l.Masters() {
		if g.Unit != m.Name && !r.survivors.Answers(g.Unit) {
			silent = append(silent, string(g.Unit))
		}
	}
	if slices.ContainsFunc(silent, func(unit string) bool { return !slices.Contains(r.Lost, ledger.Unit(unit)) }) {
		return r, nil, fmt.Errorf("no answer from %s; start what can be started, or make sure that the machines are off for good and add %s=%s",
			strings.Join(silent, ", "), catalog.ParamLost, strings.Join(silent, ","))
	}
	return r, keys, m.gatherSecrets(ctx, r)
}

// checkGroundwork refuses a master that would stop the others' control planes, and then not start its own.
func (m *master) checkGroundwork() error {
	status := m.Stopped()
	steps, err := phase.Select(m.groundwork(), "", nil)
	stuck := status.State == relation.Blocked || status.State == relation.Error
	if stuck && (status.Phase == agent.SetupStep || slices.ContainsFunc(steps, func(s phase.Phase) bool { return s.Name == status.Phase })) {
		return fmt.Errorf("%s could not start a control plane; run this on another master, or mend this first: %s", m.Name, status.Message)
	}
	return err
}

// gatherSecrets copies those that only other survivors hold. The restore reports any that none has.
func (m *master) gatherSecrets(ctx context.Context, r revival) error {
	for _, ref := range r.survivors.Newest.SecretRefs() {
		for _, g := range m.fellows(r) {
			if _, held := m.Held(ref); held {
				break
			}
			if value, err := m.Client.Vault(ctx, api.PeerOf(g), ref); err == nil {
				if err := m.Deposit(spec.Secrets{ref: value}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// checkDown refuses a master whose control plane has outlived its agent, and so would never hear of a restore.
func checkDown(ctx context.Context, pool *etcd.Pool, g ledger.Grant) error {
	if _, err := pool.Status(ctx, g.Address); err == nil {
		return fmt.Errorf("the etcd of %s still runs, so there could be two control planes; start its agent, or switch its machine off", g.Unit)
	}
	return nil
}

// fellows lists the other masters that answer.
func (m *master) fellows(r revival) []ledger.Grant {
	return slices.DeleteFunc(slices.Clone(r.survivors.Answering), func(g ledger.Grant) bool { return g.Role != catalog.Master || g.Unit == m.Name })
}

// quorum returns a member of etcd that has one, or nil.
func (m *master) quorum(ctx context.Context, keys *secrets.Keys, r revival) *etcd.Client {
	if q := membership.FindQuorum(ctx, keys.Etcd, m.Unit, append(m.fellows(r), m.Grant())); q != nil {
		c, _ := keys.Etcd.At(q.Via)
		return c
	}
	return nil
}

// reviveHere runs prepare and commits the restore while the passes stand by, and
// then waits for them to bring the API back.
func (m *master) reviveHere(ctx context.Context, r revival, log func(string), prepare func() error) (api.Results, error) {
	restored, err := m.commitHere(ctx, r, prepare)
	if err != nil {
		return nil, err
	}
	l := m.Store.Ledger()
	m.Log.Warn("restore the cluster", "epoch", l.Version.Epoch, "lost", r.Lost)
	log("restored; waiting for the API server")
	results := api.Results{"epoch": strconv.FormatUint(l.Version.Epoch, 10), "revision": strconv.FormatUint(l.Spec.Revision, 10)}
	if restored.Notes != nil {
		results["notes"] = strings.Join(restored.Notes, "\n")
	}
	if err := m.awaitWrites(ctx, l.Cluster); err != nil {
		return results, fmt.Errorf("the data is restored, but %w; the agent goes on, and %q shows what is missing", err, l.Command("status"))
	}
	return results, nil
}

// awaitWrites waits until this master's API server takes a write into a cluster's etcd.
func (m *master) awaitWrites(ctx context.Context, cluster ledger.Identity) error {
	keys, own, err := m.secrets.OwnEtcd()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, restartTimeout)
	defer cancel()
	for waiting.Sleep(ctx, retryEvery) {
		if !(etcd.Folder{}).Data().Of(cluster) {
			continue
		}
		// Restored data is compact, so waiting would make no room.
		if errors.Is(own.CheckWrite(ctx), etcd.ErrFull) {
			return errors.New("it fills etcd's quota, so writes fail")
		}
		if controlplane.CheckAPIServer(ctx) == nil && keys.Kube.CheckWrite(ctx) == nil {
			return nil
		}
	}
	return errors.New("the API server takes no writes yet")
}

func (m *master) commitHere(ctx context.Context, r revival, prepare func() error) (api.Restored, error) {
	unlock, err := m.Lock(ctx)
	if err != nil {
		return api.Restored{}, err
	}
	defer unlock()
	if err := prepare(); err != nil {
		return api.Restored{}, err
	}
	restored, err := m.revive(r)
	if err != nil {
		return restored, err
	}
	// The restored ledger would undo a change that was committed since the survey.
	if m.Store.Ledger().Version.Compare(r.survivors.Newest.Version) > 0 {
		return restored, errors.Join(errors.New("the model has changed meanwhile, so nothing was restored; run this again"), etcd.Folder{}.DiscardRestored())
	}
	return restored, m.Accept(restored.Ledger)
}
