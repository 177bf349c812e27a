package etcd

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"coven/shared/ledger"
)

// Voter is a member with a vote, as it was just found.
type Voter struct {
	Member
	Healthy bool
	Leads   bool
	// Status is zero if the member did not answer.
	Status Status
}

// Voters asks each voting member whether it is well.
func (p *Pool) Voters(ctx context.Context, members Members) []Voter {
	members = slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.Learner })
	voters := make([]Voter, len(members))
	var wg sync.WaitGroup
	for i, m := range members {
		wg.Go(func() {
			s, err := p.Status(ctx, m.Address)
			voters[i] = Voter{Member: m, Healthy: err == nil && s.ID == m.ID && s.Leader != 0, Leads: s.Leader == m.ID, Status: s}
		})
	}
	wg.Wait()
	return voters
}

// Quorum is the answer of a member that reaches a majority.
type Quorum struct {
	Via     netip.Addr
	Cluster uint64
	Members Members
	Ledger  ledger.Signed
}

// FindQuorum asks the members at some addresses at once. It returns the first answer
// that usable accepts, or nil. usable is called for one answer at a time.
func (p *Pool) FindQuorum(ctx context.Context, addresses []netip.Addr, usable func(Quorum) bool) (found *Quorum) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan *Quorum)
	for _, via := range addresses {
		go func() { answers <- p.quorumAt(ctx, via) }()
	}
	for range addresses {
		if q := <-answers; q != nil && usable(*q) && found == nil {
			found = q
			cancel()
		}
	}
	return found
}

func (p *Pool) quorumAt(ctx context.Context, via netip.Addr) *Quorum {
	members, err := p.Members(ctx, via)
	if err != nil {
		return nil
	}
	signed, err := p.Ledger(ctx, via)
	if err != nil {
		return nil
	}
	s, err := p.Status(ctx, via)
	if err != nil {
		return nil
	}
	return &Quorum{Via: via, Cluster: s.Cluster, Members: members, Ledger: signed}
}
