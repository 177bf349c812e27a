// Package upkeep looks after a master's own etcd member: it chooses the quota, keeps
// room below it, checks that writes work, and has damaged data replaced.
//
// No part of it depends on the masters' leader, since a full etcd may have none.
package upkeep

import (
	"context"
	"slices"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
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
