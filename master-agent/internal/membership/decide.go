package membership

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/upkeep"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
)

const (
	// JoinPhase is the phase in which a master joins etcd.
	JoinPhase = "control-plane-join/etcd"
	// joinPause is how long a master waits after a failed join, so that another master can join.
	joinPause = 20 * time.Second
	// learnerTimeout is how long a learner that is not copying data stays a member.
	learnerTimeout = 45 * time.Second
)

var (
	errLeaving       = phase.Waiting("leaving the cluster")
	errNoOtherQuorum = health.Waiting(upkeep.CodeNoQuorum, "waiting for the other masters' etcd: none answers with a quorum")
	errNoQuorum      = health.Waiting(upkeep.CodeNoQuorum, "etcd has no quorum: a majority of the masters must be up and in reach").
				WithFix("if they are gone for good, run the %s action", catalog.ActRecoverQuorum)
)

// Observed is what a master has found out about its own place in etcd.
type Observed struct {
	HasData bool
	// Own is the status of the master's member. It is nil if the member did not answer.
	Own           *etcd.Status
	Defragmenting bool
	// Others is the answer of another master's member that has a quorum. It is nil if
	// there is none, and need not be asked for while the master's own member serves.
	Others *etcd.Quorum
	// FirstAPIStarting is set while the first API server of a new cluster is starting.
	FirstAPIStarting bool
	// Failure is why the last join was given up, and Failed is when.
	Failure error
	Failed  time.Time
}

func (o Observed) serves() bool { return o.Own != nil && o.Own.Leader != 0 }

func (o Observed) paused(now time.Time) bool {
	return o.Failure != nil && now.Sub(o.Failed) < joinPause
}

// Action is what a master does next about its own member.
type Action int

// The actions.
const (
	// Wait does nothing, for the step's Reason.
	Wait Action = iota
	// AwaitStart waits for a member that has data and does not answer.
	AwaitStart
	// Join adds a learner and copies the data, after removing the step's Former member if there is one.
	Join
	// DropLearner removes the step's Former member, which is the learner of a departing master.
	DropLearner
	// AskPromotion asks another master to give the learner its vote.
	AskPromotion
	// DropData sets aside the data of a member that etcd has removed.
	DropData
	// Serve does nothing, since the member votes.
	Serve
)

// Step is an action with what it needs.
type Step struct {
	Action Action
	Reason error
	// Former is a member that is in the way. For Join, it is at this master's address and its data is lost.
	Former *etcd.Member
	// Removed is set if etcd no longer lists the master's member.
	Removed bool
}

// Next decides a master's next step towards a vote in etcd. self is its grant
// as the pass began, and l is the newest ledger, in which the master may be departing or gone.
func Next(l ledger.Ledger, self ledger.Grant, o Observed, now time.Time) Step {
	switch {
	case !o.HasData:
		return nextWithoutData(l, self, o, now)
	case !o.serves():
		return nextWhileDown(l, self, o)
	case o.Own.Cluster != l.Cluster.EtcdID:
		return Step{Reason: etcd.ErrForeignData}
	case o.Own.Learner:
		return Step{Action: AskPromotion}
	}
	return Step{Action: Serve}
}

func nextWithoutData(l ledger.Ledger, self ledger.Grant, o Observed, now time.Time) Step {
	switch {
	case o.paused(now):
		return Step{Reason: o.Failure}
	case o.Others == nil:
		return Step{Reason: errNoOtherQuorum}
	case !l.IsAlive(self.Unit):
		return Step{Reason: errLeaving}
	case o.FirstAPIStarting:
		return Step{Reason: phase.Waiting("waiting for the first API server")}
	}
	// A member that lost its data has forgotten its votes, and must not come back under the same ID.
	members := o.Others.Members
	if former, listed := members.At(self.Address); listed {
		return Step{Action: Join, Former: &former}
	}
	// etcd takes one learner at a time, so masters join one after another.
	i := slices.IndexFunc(members, func(m etcd.Member) bool { return m.Learner })
	if i < 0 {
		return Step{Action: Join}
	}
	// This cannot be left to the leader. If every voter is departing, no master leads until this one has joined.
	if g, _ := MasterAt(l, members[i].Address); g.Removal != "" {
		return Step{Action: DropLearner, Former: &members[i], Reason: phase.Waiting("waiting to join etcd")}
	}
	return Step{Reason: phase.Waiting("waiting for its turn: %s is joining etcd", NameOf(l, members[i]))}
}

func nextWhileDown(l ledger.Ledger, self ledger.Grant, o Observed) Step {
	removed := false
	if o.Others != nil {
		_, listed := o.Others.Members.At(self.Address)
		removed = !listed
	}
	switch {
	case o.Defragmenting:
		return Step{Reason: health.Busy(upkeep.CodeDefragmenting, "defragmenting etcd")}
	case removed && !l.IsAlive(self.Unit):
		return Step{Reason: errLeaving, Removed: true}
	case removed:
		return Step{Action: DropData, Removed: true}
	case o.Own != nil:
		return Step{Reason: errNoQuorum}
	}
	return Step{Action: AwaitStart}
}

// CheckRemoval decides whether a departing master's member may be removed now. voters are etcd's
// voting members, as they have just answered. A member that leads etcd must first hand that over.
func CheckRemoval(l ledger.Ledger, m etcd.Member, voters []etcd.Voter) (handOver bool, err error) {
	leads := slices.ContainsFunc(voters, func(v etcd.Voter) bool { return v.ID == m.ID && v.Leads })
	return leads, checkLoss(l, voters, []netip.Addr{m.Address})
}

// CheckDepartures refuses a ledger whose departing masters etcd cannot do without.
func CheckDepartures(l ledger.Ledger, voters []etcd.Voter) error {
	var departing []netip.Addr
	for _, g := range l.Masters() {
		if !g.Alive() {
			departing = append(departing, g.Address)
		}
	}
	return checkLoss(l, voters, departing)
}

// checkLoss refuses to lose the members at some addresses, if those that stay would have no quorum.
func checkLoss(l ledger.Ledger, voters []etcd.Voter, lost []netip.Addr) error {
	var staying int
	var down []string
	for _, v := range voters {
		if slices.Contains(lost, v.Address) {
			continue
		}
		if staying++; !v.Healthy {
			down = append(down, NameOf(l, v.Member))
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

// Learner is etcd's one learner, with the last time that it was seen to make progress.
type Learner struct {
	etcd.Member
	Progressed time.Time
}

// WatchLearner returns the learner among the members, and whether it has stalled for so long
// that it is to be removed. A learner has no vote, so its removal cannot cost the quorum.
func WatchLearner(v relation.View, members etcd.Members, lost func(ledger.Unit) bool, last Learner, now time.Time) (l Learner, stalled bool) {
	i := slices.IndexFunc(members, func(m etcd.Member) bool { return m.Learner })
	if i < 0 {
		return Learner{}, false
	}
	g, _ := MasterAt(v.Ledger, members[i].Address)
	s := v.Records[g.Unit].Status
	// A unit that tries again goes on showing its last error while it copies.
	copying := (s.State == relation.Maintenance || s.State == relation.Error) && s.Phase == JoinPhase && !lost(g.Unit)
	if l = (Learner{members[i], last.Progressed}); l.ID != last.ID || copying {
		l.Progressed = now
	}
	return l, now.Sub(l.Progressed) > learnerTimeout
}
