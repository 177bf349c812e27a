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
	// minHealthyTime is how long a node must stay healthy before its trial has passed.
	minHealthyTime = 4 * time.Second
	// A trial fails if errors recur for errorTimeout, or if the node is not healthy within trialTimeout.
	// Errors are forgotten once the node has only waited for errorTimeout.
	errorTimeout = 10 * time.Second
	trialTimeout = 4 * time.Minute
	maxFailure   = 700
)

// trialTimes has when a trial began, and since when the node has been healthy or failing.
// It is not stored, so an agent that restarts times the trial from the start.
type trialTimes struct {
	began, healthy, failing time.Time
	lastError               time.Time
}

func clip(text string) string {
	return strings.ToValidUTF8(fmt.Sprintf("%.*s", maxFailure, text), "")
}

// evaluateTrial ends the trial once the node has stayed healthy, or has failed.
func (c *Pacer) evaluateTrial(ctx context.Context, p *phase.Pass, s *State) error {
	w, now, trouble := &c.times, c.Now(), p.Stopped
	since := func(t *time.Time) time.Duration {
		if t.IsZero() {
			*t = now
		}
		return now.Sub(*t)
	}
	// The target is stored as soon as it moves, since after a failure the guard may not be able to tell.
	if back := c.Guard.RollbackTarget(ctx, s.Good.Setup, s.Trial.Setup); back != s.Good.Setup {
		s.Good = &Version{back, s.Good.Spec}
	}
	late := since(&w.began) > trialTimeout
	if trouble.State == "" || s.Ailing && p.Results.ControlPlaneRuns {
		if w.failing = (time.Time{}); since(&w.healthy) < minHealthyTime {
			return phase.Busy("checking that the node stays healthy")
		}
		c.Log.Info(fmt.Sprintf("end the turn: healthy on revision %d", s.Trial.Setup.Revision), "phase", Phase)
		s.Good, s.Trial = s.Trial, nil
		return phase.Busy("ending the turn")
	}
	w.healthy = time.Time{}
	erred := trouble.State == relation.Error || trouble.State == relation.Blocked
	if erred {
		w.lastError = now
	} else if now.Sub(w.lastError) >= errorTimeout {
		w.failing = time.Time{}
	}
	failing := erred && since(&w.failing) >= errorTimeout
	if !failing && !late {
		return nil
	}
	if s.Failure = clip(trouble.Message); !failing {
		s.Failure = fmt.Sprintf("not healthy in %s: %s", trialTimeout, s.Failure)
	}
	c.Log.Error("go back to the last good files: "+s.Failure, "phase", Phase)
	s.Trial = nil
	return phase.Busy("going back to the last good files")
}
