package ceph

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/node"
	"coven/shared/storage"
)

const prepareEvery = 5 * time.Minute

// preparer has the driver make the pool and the users, beside the passes.
type preparer struct{ job agent.Job[preparation] }

type preparation struct {
	storage.Prepared
	// nodesMayBlocklist is set if the node user has the rights that an older Coven gave it, and they could not be narrowed.
	nodesMayBlocklist bool
}

// situation is why Ceph is prepared.
type situation struct {
	source string
	// again is set if the cluster is connected to this source already.
	again bool
	// urgent is set if something waits for that. A failure is otherwise left until the next routine check.
	urgent bool
}

func (r *preparer) poll(ctx context.Context, jobs *agent.Jobs, p *phase.Pass, want storage.Preparation,
	credential func(context.Context) (storage.Credential, error), s situation,
) agent.Outcome[preparation] {
	// A refresh replaces the driver after the agent, and it is the driver that knows the users' rights.
	var driver time.Time
	if info, err := os.Stat(host.Bin(storage.Program)); err == nil {
		driver = info.ModTime()
	}
	ownUsers := s.again && p.View.Storage.OwnUsers()
	return r.job.Poll(ctx, jobs, p, fmt.Sprint(want, s, driver), prepareEvery, func(ctx context.Context) (out preparation, err error) {
		if want.Credential, err = credential(ctx); err != nil {
			return out, err
		}
		if out.Prepared, err = runPrepare(ctx, want, ownUsers); err == nil {
			return out, nil
		}
		if !s.again || s.urgent {
			return preparation{}, phase.Blocked("%v", err)
		}
		// If the monitors do not answer this either, the probe reports them.
		may, _ := node.RunDriver[bool](ctx, nil, "may-blocklist", "--config", storage.NodeConfig)
		return preparation{nodesMayBlocklist: may && ownUsers}, nil
	})
}

// runPrepare fails if ownUsers is set and the key is no longer an administrator's. The nodes would otherwise be given that key.
func runPrepare(ctx context.Context, want storage.Preparation, ownUsers bool) (storage.Prepared, error) {
	data, err := json.Marshal(want)
	if err != nil {
		return storage.Prepared{}, err
	}
	out, err := node.RunDriver[storage.Prepared](ctx, data, "prepare")
	switch limited := out.Node == out.Controller; {
	case err != nil:
	case limited && ownUsers:
		err = fmt.Errorf("client.%s may no longer manage Ceph's users", want.User)
	case !limited && out.Generation < want.Generation:
		err = fmt.Errorf("%s is too old to replace keys; finish the refresh", storage.Program)
	}
	return out, err
}

// reportUnprepared says what is left undone in a Ceph that the cluster is connected to, but that cannot be prepared again.
func reportUnprepared(p *phase.Pass, o agent.Outcome[preparation]) {
	s, fix := p.View.Storage, ""
	if s.Provider == "" {
		fix = fmt.Sprintf("; if the administrator's key was revoked, supply another with: %s",
			p.View.Command("config "+p.View.Spec.MasterApp()+" "+catalog.OptCephKey+"=@FILE"))
	}
	switch {
	case o.Value.nodesMayBlocklist:
		p.Warn("Ceph's user client.%s lets any node blocklist the others, and Coven cannot narrow its rights%s", s.Node.Name, fix)
	case o.Err == nil || time.Since(o.FailingSince) < downGrace || !s.OwnUsers():
	case s.Rotating():
		needs := fmt.Sprintf("cannot replace the keys to Ceph: %v%s", o.Err, fix)
		setRotationNeeds(p, needs)
		p.Warn("%s", needs)
	default:
		p.Warn("cannot bring Coven's users in Ceph up to date: %v%s", o.Err, fix)
	}
}

// setRotationNeeds changes a copy of the bag, which the pass shares with the last record.
func setRotationNeeds(p *phase.Pass, needs string) {
	if p.Record.Ceph != nil {
		bag := *p.Record.Ceph
		bag.RotationNeeds, p.Record.Ceph = needs, &bag
	}
}
