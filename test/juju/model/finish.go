package model

import (
	"fmt"
	"strings"
)

// Exit is how a run's process ended.
type Exit struct {
	Code           int
	Stdout, Stderr string
}

// Exited ends the time in which a run may call tools.
func (c *Context) Exited() { c.ended = true }

// Finish ends a run, and commits its writes if it succeeded.
func (s *State) Finish(c *Context, exit Exit) {
	defer s.settle()
	output := strings.TrimSpace(exit.Stdout + "\n" + exit.Stderr)
	s.leaks.check("the output of "+c.String(), output)
	for line := range strings.Lines(output) {
		s.journal.logf("%s printed: %s", c, strings.TrimSpace(line))
	}
	if c.interrupted {
		return
	}
	c.release()
	var err error
	switch {
	case exit.Code != 0:
		err = fmt.Errorf("exit status %d", exit.Code)
	case c.cutOff:
		err = errDown
	default:
		err = c.commit()
	}
	if err != nil {
		s.journal.logf("%s failed: %v", c, err)
	}
	switch u := c.unit; {
	case c.job != nil:
		c.job.finish(exit, err)
	case err == nil:
		s.scheduler.record(u, c.hook)
		s.scheduler.addNoise(u, c.hook)
	case c.refused || c.cutOff:
		c.again()
	default:
		u.failed = &c.hook
		if !s.allowed[[2]string{c.Unit, c.Name}] {
			s.journal.violate(fmt.Sprintf("%s: hook failed: %v\n%s", c, err, output))
		}
	}
}

func (c *Context) release() {
	c.ended, c.unit.running = true, nil
	if m := c.unit.machine; m.holder == c {
		m.holder = nil
	}
}

// again has a hook that is not to blame for its end run once more. Juju skips
// leader-elected on a unit that no longer leads.
func (c *Context) again() {
	if c.hook.kind != leaderElected {
		c.unit.queued = &c.hook
	}
}

// interrupt ends all that a unit is doing or is asked to do.
func (s *State) interrupt(u *unit, why string) {
	u.refuseJobs(why)
	c := u.running
	if c == nil {
		return
	}
	s.journal.logf("%s is interrupted: %s", c, why)
	c.interrupted = true
	c.release()
	if c.job != nil {
		c.job.refuse(why)
	} else {
		c.again()
	}
}

// commit applies all of a run's writes, or none.
func (c *Context) commit() error {
	if c.needsLeader {
		if err := c.asLeader("commit the application's data"); err != nil {
			return err
		}
	}
	if err := c.checkSecrets(); err != nil {
		return err
	}
	u := c.unit
	for r, writes := range c.unitWrites {
		r.bags[u.name].write(writes)
	}
	for r, writes := range c.appWrites {
		b, v := r.bags[u.app.name], u.views[r.id]
		current := v.app == b.version || c.hearsOfApp(r) && c.hook.version == b.version
		// Whether a leader hears of its own write to its peers is left open.
		if b.write(writes) && r.peer() && current && !c.s.scheduler.chance(2) {
			v.app = b.version
			if c.hearsOfApp(r) {
				c.hook.version = b.version
			}
		}
	}
	u.ports, u.state = c.ports, c.state
	for id, revision := range c.refreshed {
		u.tracked[id].revision = revision
	}
	for id, sec := range c.secrets {
		if c.s.records.secrets[id] = sec; sec == nil {
			delete(c.s.records.secrets, id)
		}
	}
	return nil
}

// hearsOfApp reports whether the run is the relation-changed of r's application bag.
func (c *Context) hearsOfApp(r *relation) bool {
	return c.hook.kind == changed && c.hook.relation == r && c.hook.remote == ""
}
