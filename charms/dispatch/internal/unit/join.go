package unit

import (
	"context"
	"encoding/base64"
	"fmt"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/gossip"
	"coven/shared/ledger"
)

// join asks for a grant, and installs the agent once there is one.
func (u *unit) join(ctx context.Context, p *phase.Pass) error {
	role := u.charm.Role
	switch {
	case u.retired():
		return phase.Blocked("the cluster has removed this unit; run: juju remove-unit %s", u.juju.Unit)
	case u.installed() && u.state.Joined:
		return u.stayJoined(ctx)
	case !u.owns() || role.IsNode() && u.state.Resource == "":
		return phase.Waiting("waiting for the machine to be prepared")
	case u.home == "" && u.isMaster():
		return phase.Waiting("waiting for the %s relation", catalog.Peers)
	case u.home == "":
		return phase.Blocked("no %[1]s relation; run: juju integrate MASTER:%[1]s %[2]s:%[1]s", u.endpoint(), u.wanted.App)
	}
	self, id, err := u.application(ctx)
	if err != nil {
		return err
	}
	if err := applicantKey.Set(ctx, u.home.Of(u.juju.Unit), self); err != nil {
		return err
	}
	switch {
	case u.claim == claim{} && u.isMaster():
		return u.stakeClaim(ctx, p, self, id)
	case u.claim == claim{}:
		return phase.Waiting("waiting for %s to found the cluster", u.masters)
	case u.claim.FounderKey == id.Key && u.state.ModelSeed != nil:
		return u.found(ctx, p, self, id)
	}
	signed, err := u.awaitGrant(ctx, self)
	if err != nil {
		return err
	}
	return u.install(ctx, p, api.Installation{Ledger: signed})
}

// application is what the unit asks for a grant with.
func (u *unit) application(ctx context.Context) (applicant, api.Identity, error) {
	id, err := u.identify(ctx)
	if err != nil {
		return applicant{}, id, err
	}
	address, err := u.juju.Address(ctx, u.endpoint())
	return applicant{
		Enrolment: ledger.Enrolment{Unit: u.juju.Unit, Key: id.Key, Machine: u.juju.Machine, Address: address, Node: id.Hostname},
		Payload:   u.state.Resource,
	}, id, err
}

// awaitGrant returns the newest ledger on the relation that grants the unit.
func (u *unit) awaitGrant(ctx context.Context, self applicant) (ledger.Signed, error) {
	masters, err := u.home.Units(ctx)
	if err != nil {
		return nil, err
	}
	var newest ledger.Signed
	var version ledger.Version
	for _, master := range masters {
		signed, err := ledgerKey.Get(ctx, u.home.Of(master))
		if err != nil {
			return nil, err
		}
		// Most masters have published none, or an older one.
		l, err := ledger.Open(u.claim.ModelKey, signed)
		if g, _ := l.Grant(self.Unit); err == nil && g.Key == self.Key && l.Version.Compare(version) > 0 {
			newest, version = signed, l.Version
		}
	}
	if newest != nil {
		return newest, nil
	}
	if err := u.refused(ctx, ticket(self), ticket(u.wanted)); err != nil {
		return nil, err
	}
	if err := u.checkFounder(ctx, masters); err != nil {
		return nil, err
	}
	return nil, phase.Waiting("waiting for a grant from %s", u.masters)
}

// refused blocks the unit if a master has refused one of its requests.
func (u *unit) refused(ctx context.Context, tickets ...string) error {
	masters, err := u.home.Units(ctx)
	if err != nil {
		return err
	}
	for _, master := range masters {
		reasons, err := refusalsKey.Get(ctx, u.home.Of(master))
		if err != nil {
			return err
		}
		for _, t := range tickets {
			if reason := reasons[t]; reason != "" {
				return phase.Blocked("%s", reason)
			}
		}
	}
	return nil
}

func (u *unit) install(ctx context.Context, p *phase.Pass, in api.Installation) error {
	text, err := u.juju.Secret(ctx, u.claim.Secret, gossipKeyName)
	if err != nil {
		return err
	}
	in.Unit, in.ModelKey = u.juju.Unit, u.claim.ModelKey
	if in.GossipKey, err = base64.StdEncoding.DecodeString(text); err != nil || len(in.GossipKey) != gossip.KeyBytes {
		return phase.Blocked("%s holds no gossip key; put its first revision back", u.claim.Secret)
	}
	u.state.ModelKey = in.ModelKey
	if err := u.save(); err != nil {
		return err
	}
	if err := p.Change("install "+u.charm.Role.Agent(), func() error { return u.installer().Enlist(ctx, u.charm.Role, in) }); err != nil {
		return fmt.Errorf("cannot install the agent: %w", err)
	}
	return u.noteJoined(ctx)
}

func (u *unit) noteJoined(ctx context.Context) error {
	u.state.Joined, u.state.ModelSeed = true, nil
	if err := u.save(); err != nil {
		return err
	}
	return u.stayJoined(ctx)
}

// stayJoined tells the masters which cluster the unit is in, also those of
// another that it is related to by mistake.
func (u *unit) stayJoined(ctx context.Context) error {
	if u.home == "" {
		return nil
	}
	if u.claim != (claim{}) && u.claim.ModelKey != u.state.ModelKey {
		return phase.Blocked("this unit belongs to another cluster than that of %s; relate it to its own, or replace it with a new unit", u.masters)
	}
	// A restore finds the survivors by their addresses.
	address, err := u.juju.Address(ctx, u.endpoint())
	if err != nil {
		return err
	}
	return applicantKey.Set(ctx, u.home.Of(u.juju.Unit), applicant{Enrolment: ledger.Enrolment{Unit: u.juju.Unit, Address: address}, Joined: u.state.ModelKey})
}
