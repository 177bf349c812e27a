package nodes

import (
	"context"
	"errors"
	"slices"
	"time"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/waiting"
)

const (
	// followPause gathers a burst of changes.
	followPause = 100 * time.Millisecond
	// repairEvery is how often the users' bindings are put back, and retryEvery how soon a failure is tried again.
	repairEvery, retryEvery = 5 * time.Second, time.Second
)

// applied is what the rules in the API were last made from.
type applied struct {
	ledger   ledger.Version
	testers  []string
	bindings []kube.Object
}

// Follow is the leader's duty of applying each change of access at once. A pass would not get that far while one of its phases is blocked.
func (a *Access) Follow(ctx context.Context, keys *secrets.Keys) {
	a.listen.Do(func() {
		a.changed = make(chan struct{}, 1)
		a.Replica.Store.Listen(func(relation.Update) { waiting.Nudge(a.changed) })
	})
	var last applied
	var due <-chan time.Time
	for repair, said := true, ""; waiting.Sleep(ctx, followPause); {
		if err := a.apply(ctx, keys, &last, repair); err != nil {
			if err.Error() != said && ctx.Err() == nil {
				a.Log.Warn("cannot apply the access rules", "error", err)
			}
			said, due = err.Error(), time.After(retryEvery)
		} else if repair {
			said, due = "", time.After(repairEvery)
		}
		select {
		case <-ctx.Done():
		case <-a.changed:
			repair = false
		case <-due:
			repair = true
		}
	}
}

// apply brings the API to the newest view. If that is the one in last, it does nothing unless it is to repair.
func (a *Access) apply(ctx context.Context, keys *secrets.Keys, last *applied, repair bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	v, change := a.Replica.View(), kube.Logged(a.Log.With("phase", "leader"))
	now := applied{ledger: v.Version, testers: kube.Testers(v)}
	if now.ledger == last.ledger && slices.Equal(now.testers, last.testers) {
		if !repair {
			return nil
		}
		return kube.KeepUserBindings(ctx, keys.Keeper, last.bindings, change)
	}
	rules, err := kube.Access(v)
	if err == nil {
		now.bindings, err = kube.UserBindings(v.Ledger)
	}
	if err != nil {
		return err
	}
	// After a failure the API may hold a part of these rules, so none count as applied.
	*last = applied{}
	err = errors.Join(keys.Keeper.Keep(ctx, rules, change), kube.KeepUserBindings(ctx, keys.Keeper, now.bindings, change), kube.PruneUserBindings(ctx, keys.Kube, now.bindings, change))
	if err == nil {
		*last = now
	}
	return err
}
