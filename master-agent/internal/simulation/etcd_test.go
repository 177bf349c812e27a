package simulation

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// cluster is one etcd cluster. It has what Coven relies on: a member list, a majority, and the ledger's key.
type cluster struct {
	id      uint64
	members []member
	lastID  uint64
	// leads is the member that leads Raft, and term the master that holds Coven's lease.
	leads uint64
	term  *term
	// nextElection is when the last leader's lease runs out.
	nextElection time.Time
	// claimed is set by a restore.
	claimed bool
	state
}

// state is what the members copy from one another.
type state struct {
	ledger ledger.Signed
	index  uint64
}

type member struct {
	etcd.Member
	// unit is the master that added it.
	unit ledger.Unit
	// promoted is the event at which it got its vote.
	promoted int
}

// memberData is the content of a machine's data folder.
type memberData struct {
	cluster *cluster
	id      uint64
	state
	// first is the ledger with which the cluster was founded or restored, on the master that did that.
	first ledger.Signed
	// damaged is set if etcd does not start on it.
	damaged bool
}

func (w *world) newCluster(m *machine) *cluster {
	c := &cluster{id: uint64(len(w.clusters) + 1), lastID: 1}
	c.members = []member{{Member: etcd.Member{ID: 1, Name: m.Node, Address: m.Address}, unit: m.Unit}}
	w.clusters = append(w.clusters, c)
	return c
}

func (c *cluster) member(id uint64) (member, bool) {
	if i := slices.IndexFunc(c.members, func(m member) bool { return m.ID == id }); i >= 0 {
		return c.members[i], true
	}
	return member{}, false
}

func (c *cluster) voters() (n int) {
	for _, m := range c.members {
		if !m.Learner {
			n++
		}
	}
	return n
}

// runsEtcd reports whether a machine's member runs. A member that was removed exits.
func (w *world) runsEtcd(m *machine) bool {
	if m == nil || !m.on || !m.disk.etcdPod || m.disk.data == nil || m.disk.data.damaged || !w.works(m) {
		return false
	}
	_, listed := m.disk.data.cluster.member(m.disk.data.id)
	return listed
}

// host returns the machine on which a member runs, or nil.
func (w *world) host(c *cluster, mem member) *machine {
	if m := w.at(mem.Address); w.runsEtcd(m) && m.disk.data.cluster == c && m.disk.data.id == mem.ID {
		return m
	}
	return nil
}

// raftLeader returns the machine that leads a cluster, or nil if no voter reaches a majority.
func (w *world) raftLeader(c *cluster) (found *machine) {
	var buffer [addresses]*machine
	up := buffer[:0]
	for _, mem := range c.members {
		if m := w.host(c, mem); m != nil && !mem.Learner {
			up = append(up, m)
		}
	}
	for _, m := range up {
		reached := 0
		for _, other := range up {
			if w.peers(m, other) {
				reached++
			}
		}
		if reached > c.voters()/2 && (found == nil || m.disk.data.id == c.leads) {
			found = m
		}
	}
	if found != nil {
		c.leads = found.disk.data.id
	}
	return found
}

// quorumAt returns the cluster of a machine's member, if that member votes and follows a leader.
func (w *world) quorumAt(m *machine) *cluster {
	if !w.runsEtcd(m) {
		return nil
	}
	c := m.disk.data.cluster
	if mem, _ := c.member(m.disk.data.id); mem.Learner || !w.peers(m, w.raftLeader(c)) {
		return nil
	}
	return c
}

func (w *world) replicate(c *cluster) {
	leader := w.raftLeader(c)
	for _, mem := range c.members {
		if m := w.host(c, mem); w.peers(m, leader) {
			m.disk.data.state = c.state
		}
	}
}

// etcdClient is one master's way to the members.
type etcdClient struct {
	w    *world
	from *machine
}

// throughQuorum makes a call that needs a majority.
func throughQuorum[T any](e etcdClient, via netip.Addr, f func(*cluster) (T, error)) (T, error) {
	return call(e.w, func() (answer T, err error) {
		m := e.w.at(via)
		c := e.w.quorumAt(m)
		if c == nil || !e.w.connected(e.from, m) {
			return answer, etcd.ErrNoAnswer
		}
		return f(c)
	})
}

// change makes a change of membership, and fails the model if it costs the quorum.
func (e etcdClient) change(via netip.Addr, what string, f func(*cluster) error) error {
	_, err := throughQuorum(e, via, func(c *cluster) (struct{}, error) {
		err := f(c)
		if c.index++; err == nil {
			e.w.checkQuorumKept(c, e.w.running.began, "%s could %s", e.from, what)
		}
		return struct{}{}, err
	})
	return err
}

func (e etcdClient) status(address netip.Addr) (etcd.Status, error) {
	m := e.w.at(address)
	if !e.w.runsEtcd(m) || !e.w.connected(e.from, m) {
		return etcd.Status{}, etcd.ErrNoAnswer
	}
	data := m.disk.data
	mem, _ := data.cluster.member(data.id)
	s := etcd.Status{Cluster: data.cluster.id, ID: data.id, Learner: mem.Learner, Committed: data.index}
	if e.w.connected(m, e.w.raftLeader(data.cluster)) {
		s.Leader = data.cluster.leads
	}
	return s, nil
}

func (e etcdClient) Status(_ context.Context, address netip.Addr) (etcd.Status, error) {
	return call(e.w, func() (etcd.Status, error) { return e.status(address) })
}

func (c *cluster) list() (members etcd.Members) {
	for _, m := range c.members {
		members = append(members, m.Member)
	}
	return members
}

func (e etcdClient) Members(_ context.Context, via netip.Addr) (etcd.Members, error) {
	return throughQuorum(e, via, func(c *cluster) (etcd.Members, error) { return c.list(), nil })
}

func (e etcdClient) Ledger(_ context.Context, via netip.Addr) (ledger.Signed, error) {
	return throughQuorum(e, via, func(c *cluster) (ledger.Signed, error) { return c.ledger, nil })
}

func (e etcdClient) Voters(_ context.Context, members etcd.Members) (voters []etcd.Voter) {
	e.w.pause()
	for _, m := range members {
		if s, err := e.status(m.Address); !m.Learner {
			voters = append(voters, etcd.Voter{Member: m, Healthy: err == nil && s.ID == m.ID && s.Leader != 0, Leads: s.Leader == m.ID, Status: s})
		}
	}
	e.w.pause()
	return voters
}

func (e etcdClient) FindQuorum(_ context.Context, addresses []netip.Addr, usable func(etcd.Quorum) bool) *etcd.Quorum {
	answers, _ := call(e.w, func() (answers []etcd.Quorum, _ error) {
		for _, i := range e.w.rand.Perm(len(addresses)) {
			m := e.w.at(addresses[i])
			if c := e.w.quorumAt(m); c != nil && e.w.connected(e.from, m) {
				answers = append(answers, etcd.Quorum{Via: m.Address, Cluster: c.id, Members: c.list(), Ledger: c.ledger})
			}
		}
		return answers, nil
	})
	if i := slices.IndexFunc(answers, usable); i >= 0 {
		return &answers[i]
	}
	return nil
}

func (e etcdClient) Found(_ context.Context, _ etcd.Member, firstLedger func(uint64) (ledger.Signed, error)) error {
	return e.w.do(func() error {
		if len(e.w.clusters) > 0 {
			e.w.fail("%s founds a second cluster", e.from)
		}
		c := e.w.newCluster(e.from)
		c.ledger = must(firstLedger(c.id))
		e.from.disk.data = &memberData{cluster: c, id: 1, state: c.state, first: c.ledger}
		e.w.noteNewEpoch(c)
		return nil
	})
}

func (e etcdClient) AddLearner(_ context.Context, via, address netip.Addr) (added etcd.Member, err error) {
	// What counts is what the master knows as it sends the call, which it cannot take back.
	e.w.checkMayJoin(e.from)
	err = e.change(via, "add a learner", func(c *cluster) error {
		if slices.ContainsFunc(c.members, func(m member) bool { return m.Learner || m.Address == address }) {
			return errors.New("etcdserver: too many learner members in cluster, or the peer URL exists")
		}
		c.lastID++
		added = etcd.Member{ID: c.lastID, Name: e.from.Node, Address: address, Learner: true}
		c.members = append(c.members, member{Member: added, unit: e.from.Unit})
		return nil
	})
	return added, err
}

func (e etcdClient) CatchUp(_ context.Context, self etcd.Member, via netip.Addr) error {
	_, err := throughQuorum(e, via, func(c *cluster) (struct{}, error) {
		m, listed := c.list().At(self.Address)
		if !listed {
			return struct{}{}, errors.New("the member has been removed")
		}
		e.from.disk.data = &memberData{cluster: c, id: m.ID, state: c.state}
		return struct{}{}, nil
	})
	// This runs on the machine itself, so it cannot both succeed and report a failure.
	if e.from.disk.data != nil {
		return nil
	}
	return err
}

func (e etcdClient) Promote(_ context.Context, via netip.Addr, learner etcd.Member) error {
	s, err := e.Status(context.Background(), learner.Address)
	if err != nil || s.ID != learner.ID || s.Leader == 0 {
		return errors.New("its etcd does not follow the leader yet")
	}
	return e.change(via, "promote a learner", func(c *cluster) error {
		i := slices.IndexFunc(c.members, func(m member) bool { return m.ID == learner.ID && m.Learner })
		if i < 0 {
			return errors.New("etcdserver: no such learner")
		}
		c.members[i].Learner, c.members[i].promoted = false, e.w.event
		e.w.counts["promote"]++
		return nil
	})
}

func (e etcdClient) HandOver(_ context.Context, from, to etcd.Member) error {
	_, err := throughQuorum(e, from.Address, func(c *cluster) (struct{}, error) { c.leads = to.ID; return struct{}{}, nil })
	return err
}

// Remove has none of the checks of the real etcd, so that only Coven's own protect the quorum.
func (e etcdClient) Remove(_ context.Context, via netip.Addr, m etcd.Member) error {
	return e.change(via, "remove the member at "+m.Address.String(), func(c *cluster) error {
		removed, listed := c.member(m.ID)
		if !listed {
			return errors.New("etcdserver: member not found")
		}
		if !removed.Learner {
			e.w.counts["remove a voter"]++
			e.w.checkMayRemove(c, removed, e.from)
		}
		c.members = slices.DeleteFunc(c.members, func(other member) bool { return other.ID == m.ID })
		return nil
	})
}

func (e etcdClient) ReadLedger(context.Context) (ledger.Signed, int64, error) {
	s, err := throughQuorum(e, e.from.Address, func(c *cluster) (ledger.Signed, error) { return c.ledger, nil })
	return s, revisionOf(s), err
}

// revisionOf stands for the revision at which etcd stored a ledger. It is taken from the signature.
func revisionOf(s ledger.Signed) (revision int64) {
	for _, b := range s[:min(len(s), 7)] {
		revision = revision<<8 | int64(b)
	}
	return revision
}

func (e etcdClient) SwapLedger(_ context.Context, revision int64, signed ledger.Signed, _ ledger.Event) (bool, error) {
	return throughQuorum(e, e.from.Address, func(c *cluster) (bool, error) {
		if c.claimed {
			return false, errors.New("a master is restoring the cluster")
		}
		if revisionOf(c.ledger) != revision {
			return false, nil
		}
		c.ledger = signed
		c.index++
		e.w.replicate(c)
		e.w.noteCommit(c)
		return true, nil
	})
}

func (etcdClient) Remember(context.Context, spec.Spec) error { return nil }

func (etcdClient) RememberEvent(context.Context, ledger.Event) error { return nil }
