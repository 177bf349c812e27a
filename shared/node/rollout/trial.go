package rollout

import (
	"context"
	"fmt"
	"strings"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/relation"
)

const (
	// steadyFor is how long a node stays healthy before its trial has passed.
	steadyFor = 4 * time.Second
	// A trial fails on errors that recur over errorPatience, or with no health in trialPatience.
	errorPatience = 10 * time.Second
	trialPatience = 4 * time.Minute
	maxFailure    = 700
)

// watch is how a trial has gone. An agent that restarts watches anew.
type watch struct {
	began, healthy, failing time.Time
}

func clip(text string) string {
	return strings.ToValidUTF8(fmt.Sprintf("%.*s", maxFailure, text), "")
}

// try ends the trial when the pass has shown how it ends.
func (c *Pacer) try(ctx context.Context, p *phase.Pass, s *State) error {
	w, now, trouble := &c.watch, c.Now(), p.Stopped
	since := func(t *time.Time) time.Duration {
		if t.IsZero() {
			*t = now
		}
		return now.Sub(*t)
	}
	// This is stored as soon as it is seen, since a failure may hide it.
	if back := c.Guard.RollbackTarget(ctx, s.Good.Setup, s.Trial.Setup); back != s.Good.Setup {
		s.Good = &Version{back, s.Good.Spec}
	}
	late := since(&w.began) > trialPatience
	if trouble.State == "" {
		if w.failing = (time.Time{}); since(&w.healthy) < steadyFor {
			return phase.Busy("checking that the node stays healthy")
		}
		c.Log.Info(fmt.Sprintf("end the turn: healthy on revision %d", s.Trial.Setup.Revision), "phase", Phase)
		s.Good, s.Trial = s.Trial, nil
		return phase.Busy("ending the turn")
	}
	w.healthy = time.Time{}
	failing := (trouble.State == relation.Error || trouble.State == relation.Blocked) && since(&w.failing) >= errorPatience
	if !failing && !late {
		return nil
	}
	if s.Failure = clip(trouble.Message); !failing {
		s.Failure = fmt.Sprintf("not healthy in %s: %s", trialPatience, s.Failure)
	}
	c.Log.Error("go back to the last good files: "+s.Failure, "phase", Phase)
	s.Trial = nil
	return phase.Busy("going back to the last good files")
}
