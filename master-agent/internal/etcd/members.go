package etcd

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"coven/shared/catalog"
	"coven/shared/ledger"
)

// Member is an entry of etcd's member list.
type Member struct {
	ID      uint64
	Name    string
	Address netip.Addr
	Learner bool
}

// Members is etcd's member list.
type Members []Member

// At returns the member at an address.
func (ms Members) At(addr netip.Addr) (Member, bool) {
	if i := slices.IndexFunc(ms, func(m Member) bool { return m.Address == addr }); i >= 0 {
		return ms[i], true
	}
	return Member{}, false
}

// Members lists the members as a quorum knows them.
func (c *Client) Members(ctx context.Context) (Members, error) {
	list, err := call(ctx, func(ctx context.Context) (*clientv3.MemberListResponse, error) { return c.v3.MemberList(ctx) })
	if err != nil {
		return nil, err
	}
	members := make(Members, len(list.Members))
	for i, m := range list.Members {
		members[i] = Member{ID: m.ID, Name: m.Name, Learner: m.IsLearner}
		// A member that Coven did not add may have no address, and matches no grant.
		if u, err := url.Parse(m.PeerURLs[0]); err == nil {
			members[i].Address, _ = netip.ParseAddr(u.Hostname())
		}
	}
	return members, nil
}

// Promote gives a learner its vote, once this side can reach it. etcd itself
// only checks that the learner was in step at some time.
func (p *Pool) Promote(ctx context.Context, via netip.Addr, m Member) error {
	unreachable := func(port uint16) error {
		return fmt.Errorf("cannot reach its etcd at %s; open that TCP port between the masters", netip.AddrPortFrom(m.Address, port))
	}
	peer := netip.AddrPortFrom(m.Address, catalog.EtcdPeerPort).String()
	conn, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: time.Second}, Config: p.credential.TLS(m.Address.String())}).DialContext(ctx, "tcp", peer)
	if err != nil {
		return unreachable(catalog.EtcdPeerPort)
	}
	// The connection has shown what it was for.
	_ = conn.Close()
	if s, err := p.Status(ctx, m.Address); err != nil {
		return unreachable(catalog.EtcdClientPort)
	} else if s.ID != m.ID || s.Leader == 0 {
		return fmt.Errorf("its etcd at %s does not follow the leader yet", clientURL(m.Address))
	}
	_, err = callAt(ctx, p, via, func(ctx context.Context, c *clientv3.Client) (*clientv3.MemberPromoteResponse, error) {
		return c.MemberPromote(ctx, m.ID)
	})
	return err
}

// MemberOf is the member that a master runs. It has no ID until etcd gives it one.
func MemberOf(g ledger.Grant) Member { return Member{Name: g.Node, Address: g.Address} }

// callAt is call for the member at an address.
func callAt[T any](ctx context.Context, p *Pool, via netip.Addr, f func(context.Context, *clientv3.Client) (T, error)) (answer T, err error) {
	c, err := p.At(via)
	if err != nil {
		return answer, err
	}
	return call(ctx, func(ctx context.Context) (T, error) { return f(ctx, c.v3) })
}

// AddLearner adds a member that has no vote, and so cannot cost the quorum.
func (p *Pool) AddLearner(ctx context.Context, via, addr netip.Addr) (Member, error) {
	added, err := callAt(ctx, p, via, func(ctx context.Context, c *clientv3.Client) (*clientv3.MemberAddResponse, error) {
		return c.MemberAddAsLearner(ctx, []string{peerURL(addr)})
	})
	if err != nil {
		return Member{}, err
	}
	return Member{ID: added.Member.ID, Address: addr, Learner: true}, nil
}

// Remove drops a member.
func (p *Pool) Remove(ctx context.Context, via netip.Addr, m Member) error {
	_, err := callAt(ctx, p, via, func(ctx context.Context, c *clientv3.Client) (*clientv3.MemberRemoveResponse, error) {
		return c.MemberRemove(ctx, m.ID)
	})
	return err
}

// HandOver has etcd's leader pass the lead to another member, which avoids an election.
func (p *Pool) HandOver(ctx context.Context, from, to Member) error {
	_, err := callAt(ctx, p, from.Address, func(ctx context.Context, c *clientv3.Client) (*clientv3.MoveLeaderResponse, error) {
		return c.MoveLeader(ctx, to.ID)
	})
	return err
}

// Members lists the members as a quorum knows them.
func (p *Pool) Members(ctx context.Context, via netip.Addr) (Members, error) {
	c, err := p.At(via)
	if err != nil {
		return nil, err
	}
	return c.Members(ctx)
}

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
