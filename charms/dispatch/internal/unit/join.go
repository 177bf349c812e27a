package unit

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"time"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/gossip"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/spec"
)

// joiner gets the unit a grant and installs its agent. The first master founds the cluster instead.
type joiner struct {
	juju      *hook.Context
	machine   *machine
	relations relations
	rerun     *rerun
}

// join asks for a grant, and installs the agent once there is one.
func (j joiner) join(ctx context.Context, p *phase.Pass, goal hook.Goal, opts options) error {
	role := j.machine.role
	switch {
	case j.machine.uninstalled():
		return phase.Blocked("the cluster has removed this unit; run: juju remove-unit %s", j.juju.Unit)
	case j.machine.installed() && j.machine.state.Joined:
		if err := j.publishJoined(ctx); err != nil {
			return err
		}
		return j.followRestore(ctx)
	case !j.machine.owns() || role.IsNode() && j.machine.state.Resource == "":
		return phase.Waiting("waiting for the machine to be prepared")
	case j.relations.home == "" && j.machine.isMaster():
		return phase.Waiting("waiting for the %s relation", catalog.Peers)
	case j.relations.home == "":
		return phase.Blocked("no %[1]s relation; run: juju integrate MASTER:%[1]s %[2]s:%[1]s", homeEndpoint(j.machine.role), opts.wanted.App)
	}
	self, id, err := j.applicant(ctx)
	if err != nil {
		return err
	}
	if err := applicantKey.Set(ctx, j.relations.home.Of(j.juju.Unit), self); err != nil {
		return err
	}
	switch {
	case !j.relations.claimed() && j.machine.isMaster():
		return j.claimFounding(ctx, p, self, id, opts)
	case !j.relations.claimed():
		return phase.Waiting("waiting for %s to found the cluster", j.relations.masters)
	case j.relations.claim.FounderKey == id.Key && j.machine.state.ModelSeed != nil:
		return j.found(ctx, p, self, id, opts)
	}
	signed, err := j.awaitGrant(ctx, self, goal, opts)
	if err != nil {
		return err
	}
	return j.install(ctx, p, api.Installation{Ledger: signed})
}

// applicant is the unit's request for a grant.
func (j joiner) applicant(ctx context.Context) (applicant, api.Identity, error) {
	id, err := j.machine.identify(ctx)
	if err != nil {
		return applicant{}, id, err
	}
	address, err := j.juju.Address(ctx, homeEndpoint(j.machine.role))
	return applicant{
		Enrolment: ledger.Enrolment{Unit: j.juju.Unit, Key: id.Key, Machine: j.juju.Machine, Address: address, Node: id.Hostname},
		Payload:   j.machine.state.Resource,
	}, id, err
}

// awaitGrant returns the newest ledger on the relation that grants the unit.
func (j joiner) awaitGrant(ctx context.Context, self applicant, goal hook.Goal, opts options) (ledger.Signed, error) {
	masters, err := j.relations.home.Units(ctx)
	if err != nil {
		return nil, err
	}
	newest, _, err := j.newestPublished(ctx, masters, func(l ledger.Ledger) bool { g, _ := l.Grant(self.Unit); return g.Key == self.Key })
	if newest != nil || err != nil {
		return newest, err
	}
	if err := j.relations.refused(ctx, requestID(self), requestID(opts.wanted)); err != nil {
		return nil, err
	}
	if err := j.checkFounder(ctx, goal, masters); err != nil {
		return nil, err
	}
	return nil, phase.Waiting("waiting for a grant from %s", j.relations.masters)
}

// newestPublished returns the newest ledger that fits, of those that the masters have published.
func (j joiner) newestPublished(ctx context.Context, masters []ledger.Unit, fits func(ledger.Ledger) bool) (newest ledger.Signed, version ledger.Version, err error) {
	for _, master := range masters {
		signed, err := ledgerKey.Get(ctx, j.relations.home.Of(master))
		if err != nil {
			return nil, version, err
		}
		// Most masters have published none, or an older one.
		if l, err := ledger.Open(j.relations.claim.ModelKey, signed); err == nil && fits(l) && l.Version.Compare(version) > 0 {
			newest, version = signed, l.Version
		}
	}
	return newest, version, nil
}

// followRestore gives the agent the ledger of a restore that may have made new keys. Juju vouches for it, since only masters write it.
func (j joiner) followRestore(ctx context.Context) error {
	if j.relations.home == "" || j.machine.isMaster() {
		return nil
	}
	masters, err := j.relations.home.Units(ctx)
	if err != nil {
		return err
	}
	signed, version, err := j.newestPublished(ctx, masters, ledger.Ledger.MayHaveCutOff)
	if err != nil || version.Epoch <= j.machine.state.Rejoined {
		return err
	}
	data, err := json.Marshal(signed)
	if err == nil {
		_, err = j.machine.runAgent(ctx, bytes.NewReader(data), api.RejoinCommand)
	}
	if err != nil {
		return fmt.Errorf("cannot follow the restore: %w", err)
	}
	j.machine.state.Rejoined = version.Epoch
	return j.machine.save()
}

func (j joiner) install(ctx context.Context, p *phase.Pass, in api.Installation) error {
	text, err := j.juju.Secret(ctx, j.relations.claim.Secret, gossipKeyName)
	if err != nil {
		return err
	}
	in.Unit, in.ModelKey = j.juju.Unit, j.relations.claim.ModelKey
	if in.GossipKey, err = base64.StdEncoding.DecodeString(text); err != nil || len(in.GossipKey) != gossip.KeyBytes {
		return phase.Blocked("%s holds no gossip key; put its first revision back", j.relations.claim.Secret)
	}
	j.machine.state.ModelKey = in.ModelKey
	if err := j.machine.save(); err != nil {
		return err
	}
	if err := p.Change("install "+j.machine.role.Agent(), func() error { return j.machine.installer().Enlist(ctx, j.machine.role, in) }); err != nil {
		return fmt.Errorf("cannot install the agent: %w", err)
	}
	return j.markJoined(ctx)
}

func (j joiner) markJoined(ctx context.Context) error {
	j.machine.state.Joined, j.machine.state.ModelSeed = true, nil
	if err := j.machine.save(); err != nil {
		return err
	}
	return j.publishJoined(ctx)
}

// publishJoined tells the masters which cluster the unit is in. It returns a blocked
// status if the unit is related to the masters of another cluster.
func (j joiner) publishJoined(ctx context.Context) error {
	if j.relations.home == "" {
		return nil
	}
	if j.relations.claimed() && j.relations.claim.ModelKey != j.machine.state.ModelKey {
		return phase.Blocked("this unit belongs to another cluster than that of %s; relate it to its own, or replace it with a new unit", j.relations.masters)
	}
	// A restore finds the survivors by their addresses.
	address, err := j.juju.Address(ctx, homeEndpoint(j.machine.role))
	if err != nil {
		return err
	}
	return applicantKey.Set(ctx, j.relations.home.Of(j.juju.Unit), applicant{Enrolment: ledger.Enrolment{Unit: j.juju.Unit, Address: address}, Joined: j.machine.state.ModelKey})
}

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
