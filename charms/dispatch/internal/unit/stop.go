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
)

const (
	// stopTimeout bounds the wait for a drain. The masters go on after it.
	stopTimeout = 10 * time.Minute
	// orphanPatience is how long a unit with no relation looks for its masters.
	orphanPatience = 30 * time.Second
	stopPoll       = time.Second
)

// stop takes the unit out of the cluster through its own agent. Its relations
// are gone by now, and no other unit's hook has a part in it.
func (u *unit) stop(ctx context.Context) error {
	if !u.owns() {
		return nil
	}
	if err := u.leave(ctx); err != nil {
		return errors.Join(err, u.juju.SetStatus(ctx, relation.Blocked, err.Error()))
	}
	if host.Exists(host.Bin(u.charm.Role.Agent())) {
		if _, err := u.installer().Run(ctx, nil, host.Bin(u.charm.Role.Agent()), "uninstall", "--force"); err != nil {
			return err
		}
	}
	return u.place.vacate(ctx, &u.systemd)
}

// remove finds something only if the operator skipped a stop that failed. The
// agent then stays, and cleans the machine when the masters have removed it.
func (u *unit) remove(ctx context.Context) error {
	if !u.owns() {
		return nil
	}
	return u.place.vacate(ctx, &u.systemd)
}

func anyStays(units map[ledger.Unit]bool) bool {
	return slices.Contains(slices.Collect(maps.Values(units)), true)
}

var errLastMaster = errors.New("cannot remove the last master: it holds the data of a cluster that other units use, and Juju cannot take its removal back; " +
	"save what you need, and then remove the cluster's other applications")

// noteNeed remembers that a master which is being removed leaves units behind.
// Removing its application takes the relations too, and those units out of sight.
func (u *unit) noteNeed(goal hook.Goal) error {
	if !u.isMaster() || !u.owns() || !anyStays(goal.Related) {
		return nil
	}
	u.state.Needed = true
	return u.save()
}

// ending reports whether Juju is taking the whole cluster down, so that there is
// nothing to drain for. It refuses to end one that other units still need, of
// which unlisted are those that Juju no longer shows.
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

// leftBehind reports whether a unit that once needed this master still answers,
// with no word from Juju that it is going.
func (u *unit) leftBehind(ctx context.Context, goal hook.Goal) bool {
	if !u.state.Needed {
		return false
	}
	s, err := u.look(ctx)
	return err != nil || slices.ContainsFunc(s.Grants, func(g ledger.Grant) bool {
		_, listed := goal.Related[g.Unit]
		return g.Role != catalog.Master && g.Role != catalog.Ceph && !listed && !s.lost(g.Unit)
	})
}

// leave returns once the cluster has let go of the unit, or is no more.
func (u *unit) leave(ctx context.Context) error {
	if !u.installed() {
		return nil
	}
	// One that does not start shows below.
	_ = u.systemd.Start(ctx, u.charm.Role.Service())
	began, reached, said := time.Now(), time.Now(), ""
	for ; u.installed(); pause(ctx, stopPoll) {
		goal, err := u.juju.Goal(ctx)
		if err == nil {
			err = u.noteNeed(goal)
		}
		if err != nil {
			return err
		}
		if u.charm.Role == catalog.Ceph {
			goal.Related = goal.Ceph
		}
		if end, err := ending(goal, u.isMaster(), u.leftBehind(ctx, goal)); end || err != nil {
			return err
		}
		gone, progress, err := u.askToLeave(ctx)
		switch {
		case gone:
			return nil
		case api.IsFinal(err):
			return err
		case err == nil:
			reached = time.Now()
		case !u.isMaster() && len(goal.Related) == 0 && time.Since(reached) > orphanPatience:
			u.juju.Log(ctx, "no master is related or answers, so the unit goes without a drain")
			return nil
		default:
			progress = err.Error()
		}
		if time.Since(began) > stopTimeout {
			return fmt.Errorf("%s has not left the cluster after %s: %s; mend that, and run: juju resolved %[1]s", u.juju.Unit, stopTimeout, progress)
		}
		if progress != said {
			said = progress
			if err := u.juju.SetStatus(ctx, relation.Maintenance, "leaving: "+progress); err != nil {
				return err
			}
		}
	}
	return nil
}

func (u *unit) askToLeave(ctx context.Context) (gone bool, progress string, err error) {
	s, err := u.look(ctx)
	if err != nil {
		return false, "", err
	}
	// A founder that has not founded holds nothing, and has nobody to ask.
	if !s.Founded() || s.IsRevoked(u.juju.Unit) {
		return true, "", nil
	}
	_, err = u.client.Leave(ctx, u.agent)
	return false, s.Departure(u.juju.Unit, s.lost), err
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
