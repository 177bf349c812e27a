package model

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/cli/progress"
	"coven/shared/agent/api"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/suggest"
	"coven/shared/waiting"
)

const (
	pollEvery = 250 * time.Millisecond
	// A wait ends early when a unit has been blocked, or failing or silent, this long.
	blockedPatience = 10 * time.Second
	errorPatience   = time.Minute
	// maxDiagnoses bounds the units that a failure describes.
	maxDiagnoses = 5
)

// Goal is what a command waits for.
type Goal struct {
	// Units picks the units that count; nil picks all.
	Units func(ledger.Grant) bool
	// Unrelated is set when the units are to end up blocked for want of a relation.
	Unrelated bool
	Timeout   time.Duration
}

// standing is how far a unit is from a goal.
type standing struct {
	text    string
	reached bool
	// patience is how long the unit may stay so; zero means for ever.
	patience time.Duration
}

func (goal Goal) judge(o Observation, g ledger.Grant) standing {
	r, heard := o.Records[g.Unit]
	machine, known := o.Machine(g.Machine)
	s := r.Status
	text := fmt.Sprintf("%s in phase %s: %s", s.State, s.Phase, s.Message)
	if s.Phase == "" {
		text = fmt.Sprintf("%s: %s", s.State, s.Message)
	}
	switch {
	case !g.Alive():
		return standing{text: "leaving: " + o.DepartureOf(g.Unit)}
	case known && !machine.Running:
		return standing{text: "its machine is stopped; run: " + suggest.Command(o.Model, "machine start "+string(g.Unit)), patience: time.Nanosecond}
	case !heard:
		return standing{text: "waiting for the agent's first word", patience: errorPatience}
	case o.Lost(g.Unit):
		return standing{text: "lost: its agent does not answer", patience: errorPatience}
	case goal.Unrelated:
		return standing{text: text, reached: r.Conditions.Has(health.Unrelated)}
	case s.State != relation.Active:
		return standing{text: text, patience: patienceFor(r.Health())}
	case r.Applied.Revision < o.Spec.Revision:
		return standing{text: fmt.Sprintf("waiting for revision %d", o.Spec.Revision)}
	}
	return standing{text: text, reached: true}
}

// patienceFor is zero if each root cause is under way or heals by itself.
func patienceFor(conditions health.List) (patience time.Duration) {
	for _, c := range conditions.RootFaults() {
		switch {
		case c.Heals:
		case c.Severity == health.SeverityBlocked:
			return blockedPatience
		case c.Severity == health.SeverityError:
			patience = errorPatience
		}
	}
	return patience
}

// Wait only watches: the cluster comes up without it. If the goal is not
// reached, the error names each unit's phase and cause, with its last log lines.
func (m *Model) Wait(ctx context.Context, goal Goal, progress progress.Reporter) error {
	deadline := time.Now().Add(goal.Timeout)
	type trouble struct {
		patience time.Duration
		since    time.Time
	}
	troubled := map[ledger.Unit]trouble{}
	for {
		o, err := m.Observe(ctx)
		if err != nil {
			return err
		}
		var watched, short, failed []ledger.Grant
		for _, g := range o.Grants {
			if goal.Units != nil && !goal.Units(g) {
				continue
			}
			s := goal.judge(o, g)
			progress.Set(string(g.Unit), s.text)
			if watched = append(watched, g); !s.reached {
				short = append(short, g)
			}
			if was := troubled[g.Unit]; was.patience != s.patience {
				troubled[g.Unit] = trouble{s.patience, time.Now()}
			} else if s.patience > 0 && time.Since(was.since) > s.patience {
				failed = append(failed, g)
			}
		}
		if short == nil {
			if short = m.unconfirmed(ctx, goal, o, watched); short == nil {
				return nil
			}
		}
		switch {
		case failed != nil:
			return m.diagnose(ctx, "model "+m.Name+" cannot settle", goal, o, failed)
		case time.Now().After(deadline):
			return m.diagnose(ctx, fmt.Sprintf("model %s did not settle in %s", m.Name, goal.Timeout), goal, o, short)
		case !waiting.Sleep(ctx, pollEvery):
			return ctx.Err()
		}
	}
}

// unconfirmed asks each unit itself, since gossip takes seconds to miss one.
func (m *Model) unconfirmed(ctx context.Context, goal Goal, o Observation, grants []ledger.Grant) (short []ledger.Grant) {
	var g errgroup.Group
	g.SetLimit(maxWitnesses)
	records := make([]relation.Record, len(grants))
	for i, grant := range grants {
		g.Go(func() error {
			// A unit that does not answer is left with no record.
			records[i], _ = m.client.Record(ctx, api.PeerOf(grant))
			return nil
		})
	}
	_ = g.Wait()
	for i, grant := range grants {
		if o.Records[grant.Unit] = records[i]; records[i].Unit == "" {
			delete(o.Records, grant.Unit)
		}
		if !goal.judge(o, grant).reached {
			short = append(short, grant)
		}
	}
	return short
}

func (m *Model) diagnose(ctx context.Context, summary string, goal Goal, o Observation, grants []ledger.Grant) error {
	report := []string{summary}
	for _, g := range grants[:min(len(grants), maxDiagnoses)] {
		report = append(report, fmt.Sprintf("%s: %s", g.Unit, goal.judge(o, g).text))
		// The log is an extra, which a stopped machine or a lack of root may deny.
		_ = m.Logs(ctx, LogQuery{Units: []ledger.Grant{g}, Lines: 8}, func(l LogLine) { report = append(report, "    "+l.String()) })
	}
	if more := len(grants) - maxDiagnoses; more > 0 {
		report = append(report, fmt.Sprintf("and %d more units", more))
	}
	report = append(report, fmt.Sprintf("The agents go on trying; see %q and %q", m.command("status"), m.command("debug-log")))
	return errors.New(strings.Join(report, "\n"))
}
