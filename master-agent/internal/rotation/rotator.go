package rotation

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// Ledger reads and changes the ledger.
type Ledger interface {
	View() relation.View
	Commit(context.Context, ledger.Change) error
}

// Keys is the keys that the leader holds.
type Keys interface {
	ledger.Keyholder
	Holds(spec.SecretRef) bool
	// Follow makes the key that is to follow an old one.
	Follow(kind catalog.KeyKind, old spec.SecretRef, renewal bool) (spec.SecretRef, error)
	TokenKeyID(spec.SecretRef) (string, error)
	// Due lists the authorities of a state that are to be renewed.
	Due(ledger.KeyState, time.Time) catalog.KeyKinds
}

// Cluster replaces what the cluster's data holds of older keys. Each call is safe to repeat, and returns a Pending while work is left.
type Cluster interface {
	// Switch needs every API server to use the state's keys.
	Switch(context.Context, ledger.KeyState, ledger.Rotation) error
	// Retire needs every API server to trust no others.
	Retire(context.Context, ledger.KeyState, catalog.KeyKinds) error
	// RestartAddons replaces the add-ons' pods, once for each occasion.
	RestartAddons(ctx context.Context, state ledger.KeyState, occasion time.Time) error
}

// Pending is work that is under way, and ends by itself.
type Pending string

func (p Pending) Error() string { return string(p) }

// Rotator is the leader's duty of rotating keys. All its state is in the ledger, so any leader can go on.
type Rotator struct {
	Ledger  Ledger
	Keys    Keys
	Cluster Cluster
	Change  kube.Changer
	Now     func() time.Time
}

// Advance takes the next move, and returns what the rotation waits for. It also starts the renewal of old authorities.
func (r Rotator) Advance(ctx context.Context, lost func(ledger.Unit) bool) (waits relation.KeysWait, err error) {
	v := r.Ledger.View()
	switch {
	case v.Keys.Restored:
		err = r.afterRestore(ctx, v)
	case v.Keys.Rotation == nil && !v.Keys.RestartAddons.IsZero() && !r.Now().Before(v.Keys.RestartAddons):
		if err = r.Cluster.RestartAddons(ctx, v.Keys.Now, v.Keys.RestartAddons); err == nil {
			err = r.commit(ctx, v, "replace the add-ons' pods, which started with an earlier authority", ledger.EndAddonsRestart)
		}
	case v.Keys.Rotation == nil:
		err = r.renewIfDue(ctx, v)
	default:
		waits, err = r.move(ctx, v, lost)
	}
	switch _, pending := errors.AsType[Pending](err); {
	case err == nil || errors.Is(err, ledger.ErrChanged):
		return waits, nil
	case pending:
		return relation.KeysWait{Cause: relation.Brief(err)}, nil
	}
	return relation.KeysWait{Cause: relation.Brief(err), Fix: "mend that if it lasts; the masters keep trying"}, err
}

func (r Rotator) move(ctx context.Context, v relation.View, lost func(ledger.Unit) bool) (relation.KeysWait, error) {
	rotation, now := *v.Keys.Rotation, r.Now().UTC().Truncate(time.Second)
	lacks := func(ref spec.SecretRef) bool { return !r.Keys.Holds(ref) }
	d := Next(v, Observed{Lost: lost, Now: now, HoldsNew: !slices.ContainsFunc(slices.Collect(maps.Values(rotation.New)), lacks)})
	var err error
	switch d.Move {
	case MakeKeys:
		err = r.makeKeys(ctx, v)
	case EndTurn:
		err = r.commit(ctx, v, "end the turn of "+string(d.Unit)+", which the rotation goes on without", ledger.RolloutChange(v.Version, func(r *ledger.Rollout) { r.End(d.Unit) }))
	case MarkReissued:
		err = r.commit(ctx, v, "note that the pods have their new tokens", func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.MarkReissued(l, now) })
	case Advance:
		switch rotation.Stage {
		case ledger.Switching:
			err = r.Cluster.Switch(ctx, v.Keys.Now, rotation)
		case ledger.Retiring:
			err = r.Cluster.Retire(ctx, v.Keys.Now, rotation.Kinds)
		}
		if err == nil {
			err = r.commit(ctx, v, "finish "+rotation.String(), func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.NextStage(l, r.Keys, now) })
		}
	}
	return d.Waits, err
}

func (r Rotator) makeKeys(ctx context.Context, v relation.View) (err error) {
	rotation, fresh, oldTokens := v.Keys.Rotation, map[catalog.KeyKind]spec.SecretRef{}, ""
	for _, kind := range rotation.Kinds.Without(catalog.CephKeys) {
		old := v.Keys.Now.Keys[kind].Use
		if fresh[kind], err = r.Keys.Follow(kind, old, rotation.Renewal); err == nil && kind == catalog.ServiceAccountKey {
			oldTokens, err = r.Keys.TokenKeyID(old)
		}
		if err != nil {
			return err
		}
	}
	return r.commit(ctx, v, "make the new keys", func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.ShareKeys(l, fresh, oldTokens) })
}

// renewIfDue needs no worker, since a renewed authority's old certificates stay valid.
func (r Rotator) renewIfDue(ctx context.Context, v relation.View) error {
	due := r.Keys.Due(v.Keys.Now, r.Now())
	if len(due) == 0 || len(tooOld(v)) > 0 {
		return nil
	}
	return r.commit(ctx, v, "start to renew "+due.String(), func(l ledger.Ledger) (ledger.Ledger, error) {
		return ledger.BeginRotation(l, ledger.Rotation{Kinds: due, Renewal: true, Force: true})
	})
}

// afterRestore brings restored data up to the present keys. The restore itself has encrypted the Secrets anew.
func (r Rotator) afterRestore(ctx context.Context, v relation.View) error {
	if err := r.Cluster.Switch(ctx, v.Keys.Now, ledger.Rotation{Kinds: catalog.KeyKinds{catalog.ServiceAccountKey}, Force: true}); err != nil {
		return err
	}
	return r.commit(ctx, v, "note that the restored data has the present keys", ledger.EndRestoredKeys)
}

// commit makes a change only to the ledger on which it was decided.
func (r Rotator) commit(ctx context.Context, v relation.View, what string, change ledger.Change) error {
	return r.Change(what, func() error {
		return r.Ledger.Commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) {
			if l.Version != v.Version {
				return l, ledger.ErrChanged
			}
			return change(l)
		})
	})
}

// tooOld lists the units whose agents cannot follow a rotation.
func tooOld(v relation.View) []ledger.Grant {
	return v.Select(func(g ledger.Grant) bool {
		r := v.Records[g.Unit]
		return g.Alive() && (r.Keys == nil && r.Applied.Revision > 0 || r.Applied.OnTrial)
	})
}
