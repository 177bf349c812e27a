package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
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

// CheckLoss refuses to lose the members at some addresses, if those that stay
// would have no quorum. name words a member for the operator.
func CheckLoss(voters []Voter, lost []netip.Addr, name func(Member) string) error {
	var staying int
	var down []string
	for _, v := range voters {
		if slices.Contains(lost, v.Address) {
			continue
		}
		if staying++; !v.Healthy {
			down = append(down, name(v.Member))
		}
	}
	switch {
	case staying == 0:
		return errors.New("no other master has joined etcd, so the cluster's data would be lost; wait for one to join")
	case staying-len(down) <= staying/2:
		return fmt.Errorf("etcd would lose its quorum, since %d of the %d members that stay would be down: %s; start that, or remove it first with --force",
			len(down), staying, strings.Join(down, ", "))
	}
	return nil
}
