package unit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/waiting"
)

const (
	// stopTimeout bounds the wait for a drain. The masters go on after it.
	stopTimeout = 10 * time.Minute
	// orphanTimeout is how long a unit with no relation looks for its masters.
	orphanTimeout = 30 * time.Second
	stopPoll      = time.Second
)

// removal takes a unit that Juju removes out of the cluster, and cleans its machine.
type removal struct {
	juju    *hook.Context
	machine *machine
	agent   agentClient
}

// stop takes the unit out of the cluster through its own agent. Its relations
// are gone by now, and no other unit's hook has a part in it.
func (r removal) stop(ctx context.Context) error {
	if !r.machine.owns() {
		return nil
	}
	if err := r.leave(ctx); err != nil {
		return errors.Join(err, r.juju.SetStatus(ctx, relation.Blocked, err.Error()))
	}
	if host.Exists(host.Bin(r.machine.role.Agent())) {
		if _, err := r.machine.runAgent(ctx, nil, "uninstall", "--force"); err != nil {
			return err
		}
	}
	return r.machine.release(ctx)
}

func anyStays(units map[ledger.Unit]bool) bool {
	return slices.Contains(slices.Collect(maps.Values(units)), true)
}

var errLastMaster = errors.New("cannot remove the last master: it holds the data of a cluster that other units use, and Juju cannot take its removal back; " +
	"save what you need, and then remove the cluster's other applications")

// noteDependents remembers that related units stay while this master is removed. If its
// whole application goes, so do the relations, and Juju then no longer lists those units.
func (r removal) noteDependents(goal hook.Goal) error {
	if !r.machine.isMaster() || !r.machine.owns() || !anyStays(goal.Related) {
		return nil
	}
	r.machine.state.Needed = true
	return r.machine.save()
}

// ending reports whether Juju is taking the whole cluster down, so that there is
// nothing to drain for. It refuses to remove the last master while other units stay.
// unlisted says that some stay which Juju no longer lists.
func ending(goal hook.Goal, master, unlisted bool) (bool, error) {
	switch {
	case !master:
		return len(goal.Related) > 0 && !anyStays(goal.Related), nil
	case anyStays(goal.Own):
		return false, nil
	case anyStays(goal.Related) || unlisted:
		return false, errLastMaster
	}
	return true, nil
}

// hasUnlistedDependents reports whether a unit that depended on this master is still
// alive in gossip, though Juju no longer lists it.
func (r removal) hasUnlistedDependents(ctx context.Context, goal hook.Goal) bool {
	if !r.machine.state.Needed {
		return false
	}
	s, err := r.agent.snapshot(ctx)
	return err != nil || slices.ContainsFunc(s.view.Grants, func(g ledger.Grant) bool {
		_, listed := goal.Related[g.Unit]
		return g.Role != catalog.Master && g.Role != catalog.Ceph && !listed && !s.lost(g.Unit)
	})
}

// leave returns once the cluster has removed the unit, or is itself being destroyed.
func (r removal) leave(ctx context.Context) error {
	if !r.machine.installed() {
		return nil
	}
	// If the agent does not start, askToLeave reports that.
	_ = r.machine.systemd.Start(ctx, r.machine.role.Service())
	began, reached, said := time.Now(), time.Now(), ""
	for ; r.machine.installed(); waiting.Sleep(ctx, stopPoll) {
		goal, err := r.juju.Goal(ctx)
		if err == nil {
			err = r.noteDependents(goal)
		}
		if err != nil {
			return err
		}
		if r.machine.role == catalog.Ceph {
			goal.Related = goal.Ceph
		}
		if end, err := ending(goal, r.machine.isMaster(), r.hasUnlistedDependents(ctx, goal)); end || err != nil {
			return err
		}
		gone, progress, err := r.askToLeave(ctx)
		switch {
		case gone:
			return nil
		case api.IsFinal(err):
			return err
		case err == nil:
			reached = time.Now()
		case !r.machine.isMaster() && len(goal.Related) == 0 && time.Since(reached) > orphanTimeout:
			r.juju.Log(ctx, "no master is related or answers, so the unit goes without a drain")
			return nil
		default:
			progress = err.Error()
		}
		if time.Since(began) > stopTimeout {
			return fmt.Errorf("%s has not left the cluster after %s: %s; mend that, and run: juju resolved %[1]s", r.juju.Unit, stopTimeout, progress)
		}
		if progress != said {
			said = progress
			if err := r.juju.SetStatus(ctx, relation.Maintenance, "leaving: "+progress); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r removal) askToLeave(ctx context.Context) (gone bool, progress string, err error) {
	s, err := r.agent.snapshot(ctx)
	if err != nil {
		return false, "", err
	}
	// A founder that has not founded holds nothing, and has nobody to ask.
	if !s.view.Founded() || s.view.IsRevoked(r.juju.Unit) {
		return true, "", nil
	}
	_, err = r.agent.client.Leave(ctx, r.agent.peer)
	return false, s.view.Departure(r.juju.Unit, s.lost), err
}
