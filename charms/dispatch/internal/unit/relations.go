package unit

import (
	"context"
	"net/netip"
	"time"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
)

// relations is the unit's Juju relations, as one hook read them.
type relations struct {
	// home is the relation that the unit's grant comes on: a master's peers, or
	// another unit's relation to the masters. It is empty while there is none.
	home hook.Relation
	// masters is the masters' application.
	masters string
	// control lists a master's relations to Coven's other applications.
	control []hook.Relation
	// incomplete is set if control may lack a relation.
	incomplete bool
	// claim is zero until the masters' leader has named the founder.
	claim claim
	// ledAt is when Juju said that the unit leads its application, if it did.
	ledAt time.Time
}

// homeEndpoint is the endpoint of a role's home relation.
func homeEndpoint(role catalog.Role) string {
	switch role {
	case catalog.Master:
		return catalog.Peers
	case catalog.Ceph:
		return catalog.CephClient
	}
	return catalog.KubeControl
}

func readRelations(ctx context.Context, juju *hook.Context, role catalog.Role) (r relations, err error) {
	asked := time.Now()
	if leads, err := juju.IsLeader(ctx); err != nil {
		return r, err
	} else if leads {
		r.ledAt = asked
	}
	ids, err := juju.Relations(ctx, homeEndpoint(role))
	if err != nil || len(ids) == 0 {
		return r, err
	}
	r.home, r.masters = ids[0], juju.Unit.App()
	if role == catalog.Master {
		r.control, err = juju.Relations(ctx, catalog.KubeControl)
	} else {
		r.masters, err = r.home.App(ctx)
	}
	if err == nil {
		// This read comes before any write, so it gives what Juju has committed.
		r.claim, err = claimKey.Get(ctx, r.mastersBag())
	}
	return r, err
}

func (r relations) leads() bool { return !r.ledAt.IsZero() }

func (r relations) claimed() bool { return r.claim != claim{} }

// mastersBag is the masters' application bag on the home relation.
func (r relations) mastersBag() hook.Bag { return r.home.OfApp(r.masters) }

// all lists a master's relations, its peers first.
func (r relations) all() []hook.Relation { return append([]hook.Relation{r.home}, r.control...) }

// refused returns a blocked status if a master has published a refusal of one of the requests.
func (r relations) refused(ctx context.Context, ids ...string) error {
	masters, err := r.home.Units(ctx)
	if err != nil {
		return err
	}
	for _, master := range masters {
		reasons, err := refusalsKey.Get(ctx, r.home.Of(master))
		if err != nil {
			return err
		}
		for _, id := range ids {
			if reason := reasons[id]; reason != "" {
				return phase.Blocked("%s", reason)
			}
		}
	}
	return nil
}

// shareClaim has the masters' leader tell each related application of the
// cluster, and let it read the gossip key.
func (r relations) shareClaim(ctx context.Context) error {
	for _, related := range r.control {
		bag := related.OfApp(r.masters)
		told, err := claimKey.Get(ctx, bag)
		if err == nil && told != r.claim {
			if err = related.Grant(ctx, r.claim.Secret); err == nil {
				err = claimKey.Set(ctx, bag, r.claim)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// joinedAddresses lists the addresses of the related units that are in the cluster.
// A restore needs them, because its backup may be older than all of those units.
func (r relations) joinedAddresses(ctx context.Context) (addresses []netip.Addr, err error) {
	for _, related := range r.all() {
		units, err := related.Units(ctx)
		if err != nil {
			return nil, err
		}
		for _, other := range units {
			a, err := skipUnreadable(applicantKey.Get(ctx, related.Of(other)))
			if err != nil {
				return nil, err
			}
			if a.Joined == r.claim.ModelKey && a.Address.IsValid() {
				addresses = append(addresses, a.Address)
			}
		}
	}
	return addresses, nil
}
