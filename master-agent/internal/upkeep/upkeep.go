// Package upkeep looks after a master's own etcd member: it chooses the quota, keeps
// room below it, checks that writes work, and has damaged data replaced.
//
// No part of it depends on the masters' leader, since a full etcd may have none.
package upkeep

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/health"
)

// The conditions of etcd.
const (
	// CodeNoQuorum is a member that runs, and reaches no majority.
	CodeNoQuorum health.Code = "etcd-no-quorum"
	// CodeDefragmenting is a member that answers nothing while it rewrites its file.
	CodeDefragmenting health.Code = "etcd-defragmenting"

	codeFull          health.Code = "etcd-full"
	codeNearlyFull    health.Code = "etcd-nearly-full"
	codeNotShrunk     health.Code = "etcd-not-defragmented"
	codeEtcdReadOnly  health.Code = "etcd-not-writable"
	codeAPIReadOnly   health.Code = "api-not-writable"
	codeDamaged       health.Code = "etcd-damaged"
	codeMembersDiffer health.Code = "etcd-members-differ"
)

// Member is the way to a master's etcd member, and to the others.
type Member struct {
	Unit    *agent.Unit
	Secrets *secrets.Holder
}

func (m Member) connect() (*etcd.Pool, *etcd.Client, error) {
	keys, own, err := m.Secrets.OwnEtcd()
	if err != nil {
		return nil, nil, err
	}
	return keys.Etcd, own, nil
}

// otherVoters asks every voting member but this master's how it is.
func (m Member) otherVoters(ctx context.Context, pool *etcd.Pool, via *etcd.Client) ([]etcd.Voter, error) {
	members, err := via.Members(ctx)
	if err != nil {
		return nil, err
	}
	self := m.Unit.Replica.Grant().Address
	return pool.Voters(ctx, slices.DeleteFunc(members, func(other etcd.Member) bool { return other.Address == self })), nil
}

func isDown(v etcd.Voter) bool { return !v.Healthy }

func healthy(voters []etcd.Voter) (members etcd.Members) {
	for _, v := range voters {
		if v.Healthy {
			members = append(members, v.Member)
		}
	}
	return members
}

// Defragment is the action that defragments this master's member.
func (m Member) Defragment(ctx context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
	ctx, cancel := context.WithTimeout(ctx, shrinkTimeout)
	defer cancel()
	log("defragmenting, as soon as all other members answer")
	result, err := m.defragment(ctx, false)
	if err != nil {
		return nil, err
	}
	m.Unit.Wake()
	return api.Results{"before": etcd.Size(result.before), "after": etcd.Size(result.after)}, nil
}

// Status is the action that describes the member of every master.
func (m Member) Status(ctx context.Context, _ catalog.Args, _ func(string)) (api.Results, error) {
	pool, own, err := m.connect()
	if err != nil {
		return nil, err
	}
	masters := m.Unit.Replica.Ledger().Masters()
	rows := make([]string, len(masters))
	var asking sync.WaitGroup
	for i, g := range masters {
		asking.Go(func() {
			rows[i] = fmt.Sprintf("%s\t%s\tno answer\n", g.Unit, g.Address)
			if s, err := pool.Status(ctx, g.Address); err == nil {
				rows[i] = fmt.Sprintf("%s\t%s\t%s\t%x\t%s\t%s\t%s\t%s\t%d\n",
					g.Unit, g.Address, roleOf(s), s.ID, s.Version, etcd.Size(s.Bytes), etcd.Size(s.InUse), etcd.Size(s.Quota), s.Revision)
			}
		})
	}
	results := api.Results{"alarms": wordAlarms(own.Alarms(ctx, etcd.NoSpace, etcd.Corrupt))}
	asking.Wait()
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	fmt.Fprint(w, "Unit\tAddress\tRole\tID\tVersion\tSize\tIn use\tQuota\tRevision\n", strings.Join(rows, ""))
	err = w.Flush()
	results["members"] = strings.TrimSpace(table.String())
	return results, err
}

func roleOf(s etcd.Status) string {
	switch {
	case s.Leader == 0:
		return "no quorum"
	case s.Learner:
		return "learner"
	case s.Leader == s.ID:
		return "leader"
	}
	return "follower"
}

func wordAlarms(alarms []etcd.Alarm, err error) string {
	if err != nil {
		return "unknown: " + err.Error()
	}
	if alarms == nil {
		return "none"
	}
	var words []string
	for _, a := range alarms {
		words = append(words, fmt.Sprintf("%s on %x", a.Kind, a.Member))
	}
	return strings.Join(words, ", ")
}
