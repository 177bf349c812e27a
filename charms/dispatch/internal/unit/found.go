package unit

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"time"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/gossip"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/spec"
)

// Founding takes two hooks. In the first the leader only claims it, and Juju
// commits that claim only if the unit still leads. In a later one the unit that
// a committed claim names founds, whether it leads by then or not. So no change
// of leader, and no hook that fails, can make two founders.

// leaderTrustedFor is how long the answer of is-leader is trusted. Juju promises 30 seconds.
const leaderTrustedFor = 15 * time.Second

func (j joiner) firstLedger(self applicant, id api.Identity, opts options) (ledger.Ledger, error) {
	if opts.incomplete {
		return ledger.Ledger{}, phase.Waiting("waiting for all the options")
	}
	s := spec.Spec{Payload: self.Payload, Applications: map[string]spec.Application{opts.wanted.App: opts.wanted.Application}}.Complete()
	l, err := ledger.NewForJuju(j.juju.Model, s, self.Enrolment)
	if err == nil {
		err = s.Cluster().CheckRanges(id.Networks)
	}
	if err != nil {
		return l, phase.Blocked("%v", err)
	}
	return l, nil
}

func (j joiner) claimFounding(ctx context.Context, p *phase.Pass, self applicant, id api.Identity, opts options) error {
	if _, err := j.firstLedger(self, id, opts); err != nil {
		return err
	}
	if !j.relations.leads() {
		return phase.Waiting("waiting for the leader to found the cluster")
	}
	// Juju does not tell a leader of its own write.
	j.rerun.request()
	// Another unit may have led, and claimed, since the relation was read.
	if time.Since(j.relations.ledAt) > leaderTrustedFor {
		return phase.Waiting("about to found the cluster")
	}
	if j.machine.state.ModelSeed == nil {
		j.machine.state.ModelSeed = pki.RandomBytes(ed25519.SeedSize)
		if err := j.machine.save(); err != nil {
			return err
		}
	}
	err := p.Change("claim the founding of the cluster", func() error {
		key := base64.StdEncoding.EncodeToString(pki.RandomBytes(gossip.KeyBytes))
		uri, err := j.juju.AddSecret(ctx, string(j.machine.dir), gossipKeyName, key, "Encrypts the gossip of Coven's agents.")
		if err != nil {
			return err
		}
		modelKey := ledger.KeyOf(ed25519.NewKeyFromSeed(j.machine.state.ModelSeed))
		return claimKey.Set(ctx, j.relations.mastersBag(), claim{Founder: self.Unit, FounderKey: self.Key, ModelKey: modelKey, Secret: uri})
	})
	if err != nil {
		return err
	}
	return phase.Waiting("about to found the cluster")
}

func (j joiner) found(ctx context.Context, p *phase.Pass, self applicant, id api.Identity, opts options) error {
	l, err := j.firstLedger(self, id, opts)
	if err != nil {
		return err
	}
	signed, err := ledger.WithKeyedSecrets(l, spec.NewSecretKey(j.machine.state.ModelSeed)).Sign(ed25519.NewKeyFromSeed(j.machine.state.ModelSeed))
	if err != nil {
		return err
	}
	return j.install(ctx, p, api.Installation{Ledger: signed, ModelSeed: j.machine.state.ModelSeed, Secrets: opts.secrets})
}

// checkFounder returns a blocked status if the founder is gone and no master has joined.
// No other master founds in its place, because the first cluster may exist and hold data.
func (j joiner) checkFounder(ctx context.Context, goal hook.Goal, peers []ledger.Unit) error {
	if _, there := goal.Own[j.relations.claim.Founder]; there || !j.machine.isMaster() || len(peers)+1 < len(goal.Own) {
		return nil
	}
	for _, peer := range peers {
		if a, err := applicantKey.Get(ctx, j.relations.home.Of(peer)); err != nil || a.Joined == j.relations.claim.ModelKey {
			return err
		}
	}
	return phase.Blocked("%s founded the cluster and is gone, and no master that joined it is left; run the restore action here with a backup, or remove the applications and deploy them again", j.relations.claim.Founder)
}
