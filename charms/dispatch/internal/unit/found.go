package unit

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"time"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/gossip"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// Founding takes two hooks. In the first the leader only claims it, and Juju
// commits that claim only if the unit still leads. In a later one the unit that
// a committed claim names founds, whether it leads by then or not. So no change
// of leader, and no hook that fails, can make two founders.

// leaseSafe is how long the answer of is-leader is trusted. Juju promises 30 seconds.
const leaseSafe = 15 * time.Second

func random(n int) []byte {
	data := make([]byte, n)
	// It is documented never to fail.
	_, _ = rand.Read(data)
	return data
}

func (u *unit) firstLedger(self applicant, id api.Identity) (ledger.Ledger, error) {
	if u.unsure {
		return ledger.Ledger{}, phase.Waiting("waiting for all the options")
	}
	s := spec.Spec{Payload: self.Payload, Applications: map[string]spec.Application{u.wanted.App: u.wanted.Application}}.Complete()
	l, err := ledger.NewForJuju(u.juju.Model, s, self.Enrolment)
	if err == nil {
		err = s.Cluster().CheckRanges(id.Networks)
	}
	if err != nil {
		return l, phase.Blocked("%v", err)
	}
	return l, nil
}

func (u *unit) stakeClaim(ctx context.Context, p *phase.Pass, self applicant, id api.Identity) error {
	if _, err := u.firstLedger(self, id); err != nil {
		return err
	}
	if u.leading.IsZero() {
		return phase.Waiting("waiting for the leader to found the cluster")
	}
	// Juju does not tell a leader of its own write.
	u.unfinished = true
	// Another unit may have led, and claimed, since the relation was read.
	if time.Since(u.leading) > leaseSafe {
		return phase.Waiting("about to found the cluster")
	}
	if u.state.ModelSeed == nil {
		u.state.ModelSeed = random(ed25519.SeedSize)
		if err := u.save(); err != nil {
			return err
		}
	}
	err := p.Change("claim the founding of the cluster", func() error {
		key := base64.StdEncoding.EncodeToString(random(gossip.KeyBytes))
		uri, err := u.juju.AddSecret(ctx, string(u.place), gossipKeyName, key, "Encrypts the gossip of Coven's agents.")
		if err != nil {
			return err
		}
		modelKey := ledger.KeyOf(ed25519.NewKeyFromSeed(u.state.ModelSeed))
		return claimKey.Set(ctx, u.home.OfApp(u.masters), claim{Founder: self.Unit, FounderKey: self.Key, ModelKey: modelKey, Secret: uri})
	})
	if err != nil {
		return err
	}
	return phase.Waiting("about to found the cluster")
}

func (u *unit) found(ctx context.Context, p *phase.Pass, self applicant, id api.Identity) error {
	l, err := u.firstLedger(self, id)
	if err != nil {
		return err
	}
	signed, err := ledger.WithKeyedSecrets(l, spec.NewSecretKey(u.state.ModelSeed)).Sign(ed25519.NewKeyFromSeed(u.state.ModelSeed))
	if err != nil {
		return err
	}
	return u.install(ctx, p, api.Installation{Ledger: signed, ModelSeed: u.state.ModelSeed, Secrets: u.secrets})
}

// passOnClaim has the masters' leader tell each related application of the
// cluster, and let it read the gossip key.
func (u *unit) passOnClaim(ctx context.Context) error {
	for _, r := range u.control {
		bag := r.OfApp(u.masters)
		told, err := claimKey.Get(ctx, bag)
		if err == nil && told != u.claim {
			if err = r.Grant(ctx, u.claim.Secret); err == nil {
				err = claimKey.Set(ctx, bag, u.claim)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkFounder blocks a master that waits in vain. Nobody can tell how far a
// founder that is gone had come, so no other takes its place.
func (u *unit) checkFounder(ctx context.Context, peers []ledger.Unit) error {
	if _, there := u.goal.Own[u.claim.Founder]; there || !u.isMaster() || len(peers)+1 < len(u.goal.Own) {
		return nil
	}
	for _, peer := range peers {
		if a, err := applicantKey.Get(ctx, u.home.Of(peer)); err != nil || a.Joined == u.claim.ModelKey {
			return err
		}
	}
	return phase.Blocked("%s founded the cluster and is gone, and no master that joined it is left; run the restore action here with a backup, or remove the applications and deploy them again", u.claim.Founder)
}
