package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"coven/master-agent/internal/authority"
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

// After a restore, writes are tried every writesEvery until writesTimeout.
const writesEvery, writesTimeout = 200 * time.Millisecond, 5 * time.Minute

// Restorer restores the cluster on this machine.
type Restorer struct {
	Unit             *agent.Unit
	Secrets          *secrets.Holder
	StopControlPlane func(context.Context, *phase.Pass) error
	// PhasesBeforeEtcd names the phases that must pass before a control plane can start.
	PhasesBeforeEtcd []string
}

// Restore is the action that goes back to a backup or a snapshot, on a master that has joined.
func (rs *Restorer) Restore(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
	source, err := backup.SourceOf(args, rs.Unit.Replica.Ledger().Spec, rs.Unit.Vault.Get)
	if err != nil {
		return nil, err
	}
	scratch, done, err := scratchFile(rs.Unit)
	if err != nil {
		return nil, err
	}
	defer done()
	saved := source.Location.String()
	log("checking " + saved)
	snapshot, b, err := rs.openSaved(ctx, source, scratch)
	if err != nil {
		return nil, err
	}
	if b != nil {
		saved = b.Path
		log(saved + " is whole, and was taken " + b.Taken.Format(time.RFC3339))
	}
	r, quorum, err := rs.prepare(ctx, Request{Kind: FromSaved, Force: args.Bool(catalog.ParamForce), Path: saved}, args, log)
	if err != nil {
		return nil, err
	}
	if b != nil {
		pl, err := node.OpenPayload(r.survivors.Newest.Spec.Payload)
		if err == nil {
			err = b.CheckPayload(pl, r.survivors.Newest)
		}
		if err == nil {
			err = rs.Unit.Vault.Put(b.Vault)
		}
		if err != nil {
			return nil, err
		}
	}
	if quorum != nil {
		release, err := quorum.ClaimRestore(ctx, rs.Unit.Name)
		if err != nil {
			return nil, fmt.Errorf("cannot restore: %w", err)
		}
		defer release()
		// If a change was committed since the survey, this makes commitHere see it.
		signed, err := quorum.Ledger(ctx)
		if err = cmp.Or(err, rs.Unit.Replica.Learn(signed)); err != nil {
			return nil, fmt.Errorf("cannot restore: %w", err)
		}
		if args.Bool(catalog.ParamSaveFirst) {
			kept := rs.Unit.Path(snapshotsDir, beforeRestore+time.Now().UTC().Format(stampLayout)+".db")
			log("saving the present data as " + kept)
			if err := quorum.Snapshot(ctx, kept); err != nil {
				return nil, fmt.Errorf("nothing was restored: %w; to do without it, add %s=false", err, catalog.ParamSaveFirst)
			}
		}
	}
	r.snapshot = snapshot
	results, err := rs.restoreHere(ctx, r, log, func() error { return nil })
	// Old before-restore snapshots are pruned only after a success. Otherwise repeated failures
	// would delete the snapshot of the data from before the first attempt.
	if err == nil {
		if err := pruneNamed(rs.Unit.Path(snapshotsDir), beforeRestore, snapshot); err != nil {
			log(err.Error())
		}
	}
	return results, err
}

// RecoverQuorum is the action that restores from this master's own data.
func (rs *Restorer) RecoverQuorum(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
	r, _, err := rs.prepare(ctx, Request{Kind: FromOwnData}, args, log)
	if err != nil {
		return nil, err
	}
	snapshot, done, err := scratchFile(rs.Unit)
	if err != nil {
		return nil, err
	}
	defer done()
	r.snapshot = snapshot
	// If this fails or is killed, the next pass starts the control plane again as it was.
	return rs.restoreHere(ctx, r, log, func() error {
		if err := rs.StopControlPlane(ctx, &phase.Pass{Announce: func(_, what string) { rs.Unit.Log.Info(what) }}); err != nil {
			return err
		}
		log("reading this master's data")
		return r.etcd.Salvage(ctx, etcd.MemberOf(rs.Unit.Replica.Grant()), snapshot)
	})
}

// prepare finds out what is left of the cluster, and decides on the request. It
// also returns a member of etcd that has a quorum, if there is one.
func (rs *Restorer) prepare(ctx context.Context, request Request, args catalog.Args, log func(string)) (r restoration, quorum *etcd.Client, err error) {
	u := rs.Unit
	// A master that lacks rotated keys may restore, which makes new ones.
	keys, err := rs.Secrets.Founded()
	if errors.Is(err, authority.ErrLacking) {
		err = nil
	}
	if err != nil {
		return r, nil, err
	}
	// A restore stops the other masters' control planes. A master that fails a phase before etcd
	// could not start its own afterwards, and the cluster would have none.
	if s := u.Stopped(); (s.State == relation.Blocked || s.State == relation.Error) && slices.Contains(rs.PhasesBeforeEtcd, s.Phase) {
		return r, nil, fmt.Errorf("%s could not start a control plane; run this on another master, or mend this first: %s", u.Name, s.Message)
	}
	log("asking the other units what they know")
	r = restoration{ring: keys.Ring, etcd: keys.Etcd}
	r.Self, r.NeverHealthy = u.Name, cmp.Or(u.Replica.View().Records[u.Name].Rollout, new(relation.RolloutBag)).Running.Revision == 0
	if r.survivors, err = backup.Survey(ctx, r.ring.FirstKey(), []ledger.Signed{u.Replica.Store.SignedLedger()}, nil, nil); err != nil {
		return r, nil, err
	}
	o := r.observe(ctx)
	// This master's own member comes first, so that a snapshot of the present data need not cross the network.
	q := membership.FindQuorum(ctx, r.etcd, u.Replica, []ledger.Grant{u.Replica.Grant()})
	if q == nil {
		q = membership.FindQuorum(ctx, r.etcd, u.Replica, rs.otherMasters(r))
	}
	if q != nil {
		if quorum, err = r.etcd.At(q.Via); err != nil {
			return r, nil, err
		}
		o.Quorum = true
	}
	request.Self = u.Name
	for name := range strings.FieldsSeq(strings.ReplaceAll(args[catalog.ParamLost], ",", " ")) {
		request.Lost = append(request.Lost, ledger.Unit(name))
	}
	if r.Lost, err = Decide(request, o); err != nil {
		return r, nil, err
	}
	r.Fences = fencesFor(relation.View{Ledger: r.survivors.Newest, Records: u.Replica.View().Records}, r.Lost)
	return r, quorum, rs.gatherSecrets(ctx, r)
}

func otherModel(b backup.File) error {
	return fmt.Errorf("%s is the backup of another cluster, model %s of %s; use one of this cluster's", b.Path, b.Saved.Model, b.Taken.Format(time.DateOnly))
}

// gatherSecrets copies those that only other survivors hold. The restore reports any that none has.
func (rs *Restorer) gatherSecrets(ctx context.Context, r restoration) error {
	for _, ref := range r.survivors.Newest.SecretRefs() {
		for _, g := range rs.otherMasters(r) {
			if _, held := rs.Unit.Vault.Get(ref); held {
				break
			}
			if value, err := rs.Unit.Client.Vault(ctx, api.PeerOf(g), ref); err == nil {
				if err := rs.Unit.Vault.Put(spec.Secrets{ref: value}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// otherMasters lists the other masters that answer.
func (rs *Restorer) otherMasters(r restoration) []ledger.Grant {
	return slices.DeleteFunc(slices.Clone(r.survivors.Answering), func(g ledger.Grant) bool { return g.Role != catalog.Master || g.Unit == rs.Unit.Name })
}

// restoreHere runs prepare and commits the restore while the passes stand by, and
// then waits for them to bring the API back.
func (rs *Restorer) restoreHere(ctx context.Context, r restoration, log func(string), prepare func() error) (api.Results, error) {
	restored, err := rs.commitHere(ctx, r, prepare)
	if err != nil {
		return nil, err
	}
	l := rs.Unit.Replica.Ledger()
	rs.Unit.Log.Warn("restore the cluster", "epoch", l.Version.Epoch, "lost", r.Lost)
	log("restored; waiting for the API server")
	results := api.Results{"epoch": strconv.FormatUint(l.Version.Epoch, 10), "revision": strconv.FormatUint(l.Spec.Revision, 10)}
	if restored.Notes != nil {
		results["notes"] = strings.Join(restored.Notes, "\n")
	}
	if err := rs.awaitWrites(ctx, l.Cluster); err != nil {
		return results, fmt.Errorf("the data is restored, but %w; the agent goes on, and %q shows what is missing", err, l.Command("status"))
	}
	return results, nil
}

// awaitWrites waits until this master's API server takes a write into a cluster's etcd.
func (rs *Restorer) awaitWrites(ctx context.Context, cluster ledger.Identity) error {
	keys, own, err := rs.Secrets.OwnEtcd()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, writesTimeout)
	defer cancel()
	for waiting.Sleep(ctx, writesEvery) {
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

func (rs *Restorer) commitHere(ctx context.Context, r restoration, prepare func() error) (api.Restored, error) {
	unlock, err := rs.Unit.Lock(ctx)
	if err != nil {
		return api.Restored{}, err
	}
	defer unlock()
	if err := prepare(); err != nil {
		return api.Restored{}, err
	}
	restored, err := rs.commit(r)
	if err != nil {
		return restored, err
	}
	// The restored ledger would undo a change that was committed since the survey.
	if rs.Unit.Replica.Ledger().Version.Compare(r.survivors.Newest.Version) > 0 {
		return restored, errors.Join(errors.New("the model has changed meanwhile, so nothing was restored; run this again"), etcd.Folder{}.DiscardRestored())
	}
	return restored, rs.Unit.Replica.AcceptRestored(restored.Ledger)
}
