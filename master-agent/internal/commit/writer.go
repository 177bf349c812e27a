// Package commit checks, plans and commits changes to the ledger.
package commit

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"coven/master-agent/internal/kube"
	"coven/shared/agent"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/shared/version"
	"coven/shared/waiting"
)

// Etcd is the member through which a master reads and writes the ledger.
type Etcd interface {
	ReadLedger(context.Context) (signed ledger.Signed, revision int64, err error)
	SwapLedger(ctx context.Context, revision int64, signed ledger.Signed, e ledger.Event) (swapped bool, err error)
	// Remember adds a spec to the history.
	Remember(context.Context, spec.Spec) error
	// RememberEvent adds an event to the history, unless it is there.
	RememberEvent(context.Context, ledger.Event) error
}

// Signer holds the model's keys.
type Signer interface {
	FirstKey() ed25519.PrivateKey
	SignLedger(ledger.Ledger) (ledger.Signed, error)
}

// Store is a unit's copy of the ledger and the records.
type Store interface {
	View() relation.View
	// CatchUp asks other units for a newer ledger, unless one has answered since the agent started.
	CatchUp(context.Context)
	Learn(ledger.Signed) error
}

// Writer is the one way by which a master changes the ledger.
type Writer struct {
	Store Store
	// Connect fails until the master holds the cluster's keys.
	Connect func() (Etcd, Signer, error)
	Log     *slog.Logger

	// checked is the newest version that Sync has found in etcd.
	checked ledger.Version
}

// View returns the unit's copy of the ledger and the records.
func (w *Writer) View() relation.View { return w.Store.View() }

// Commit makes a change that the masters have decided on by themselves.
func (w *Writer) Commit(ctx context.Context, change ledger.Change) error {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	if _, err := w.Write(ctx, change); err != nil {
		return fmt.Errorf("cannot commit to etcd: %w", err)
	}
	return nil
}

// Write changes the ledger by compare-and-swap. Nobody sees the signed result until it
// is committed, so there is never more than one ledger of a version.
func (w *Writer) Write(ctx context.Context, change ledger.Change) (ledger.Signed, error) {
	member, key, err := w.Connect()
	if err != nil {
		return nil, err
	}
	w.Store.CatchUp(ctx)
	known := w.Store.View().Ledger
	for {
		signed, done, err := w.try(ctx, member, key, known, change)
		if err != nil {
			return nil, err
		}
		if done {
			return signed, w.Store.Learn(signed)
		}
	}
}

// try starts from the newer of etcd's ledger and the known one, so an etcd that went back in time undoes nothing.
func (w *Writer) try(ctx context.Context, member Etcd, key Signer, known ledger.Ledger, change ledger.Change) (signed ledger.Signed, done bool, err error) {
	signed, revision, err := member.ReadLedger(ctx)
	if err != nil {
		return nil, false, err
	}
	stored, err := ledger.Open(ledger.KeyOf(key.FirstKey()), signed)
	if err != nil {
		return nil, false, fmt.Errorf("cannot read the ledger in etcd: %w", err)
	}
	// The change might refuse for good what a master with a newer Coven would accept.
	if err := stored.Understood(); err != nil {
		return nil, false, err
	}
	latest, err := ledger.Latest(stored, known)
	if err != nil {
		return nil, false, err
	}
	if latest.Version != stored.Version {
		w.Log.Warn("etcd has gone back in time, so the ledger that the other units hold replaces its own; Kubernetes' later writes are lost",
			"stored", stored.Version.Revision, "newest", latest.Version.Revision)
	}
	next, err := change(latest)
	if err != nil || next.Version == stored.Version {
		return signed, true, err
	}
	if signed, err = key.SignLedger(next); err != nil {
		return nil, false, err
	}
	revised := next.Spec.Revision != stored.Spec.Revision
	if revised {
		if err := member.Remember(ctx, stored.Spec); err != nil {
			return nil, false, err
		}
	}
	if done, err = member.SwapLedger(ctx, revision, signed, ledger.EventOf(latest, next, agent.StampOf(ctx))); done && revised {
		// In one request with the ledger, this could be over etcd's size limit. If it
		// fails, the next commit or reading of the history makes up for it.
		_ = member.Remember(ctx, next.Spec)
	}
	return signed, done, err
}

// syncEvery is how often the leader compares its ledger with etcd's.
const syncEvery = 500 * time.Millisecond

// KeepNewest is the leader's duty of calling Sync, until ctx ends.
func (w *Writer) KeepNewest(ctx context.Context, key spec.SecretKey) {
	// This notes the time of the first revision, and of the deploy or restore. If it fails, the next commit or reading of the history makes up for it.
	if member, _, err := w.Connect(); err == nil {
		_ = member.Remember(ctx, w.View().Spec)
		_ = member.RememberEvent(ctx, w.View().Opening)
	}
	for w.checked = (ledger.Version{}); waiting.Sleep(ctx, syncEvery); {
		if err := w.Sync(ctx, key); err != nil {
			w.Log.Debug("cannot check the ledger in etcd", "error", err)
		}
	}
}

// Sync gives etcd a newer ledger that gossip has brought. It also replaces the plain
// digests of secrets that an earlier Coven wrote with keyed ones.
func (w *Writer) Sync(ctx context.Context, key spec.SecretKey) error {
	v := w.Store.View()
	rekey := rekeyDue(v, version.Version)
	if v.Version == w.checked && !rekey {
		return nil
	}
	err := w.Commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) {
		if rekey && l.Version == v.Version {
			return ledger.Rekey(l, key), nil
		}
		return l, nil
	})
	if err == nil {
		w.checked = v.Version
	}
	return err
}

// rekeyDue reports whether the ledger has plain references, and may drop them now: no
// rollout is under way, and every unit that has started runs this version of the agent for good.
func rekeyDue(v relation.View, agentVersion string) bool {
	other := func(g ledger.Grant) bool {
		r, started := v.Records[g.Unit]
		return started && (r.Applied.Agent != agentVersion || r.Applied.OnTrial)
	}
	return slices.ContainsFunc(v.SecretRefs(), spec.SecretRef.Plain) && len(v.Rollout.Turns) == 0 && v.Rollout.Trial == nil &&
		!slices.ContainsFunc(v.Grants, other)
}
