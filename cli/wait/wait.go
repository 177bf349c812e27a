// Package wait watches a model until its units reach a goal, and explains why if they do not.
package wait

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"coven/cli/logs"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/agent/api"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/suggest"
	"coven/shared/waiting"
)

const (
	// asksAtOnce bounds the units that are asked for their records together.
	asksAtOnce = 64
	// A wait ends early when a unit has been blocked, or failing or silent, this long.
	blockedTolerance = 10 * time.Second
	errorTolerance   = time.Minute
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

// assessment is how far a unit is from a goal.
type assessment struct {
	text    string
	reached bool
	// tolerance is how long the unit may stay in this state before the wait fails. Zero means for ever.
	tolerance time.Duration
}

func (goal Goal) assess(o model.Observation, g ledger.Grant) assessment {
	r, heard := o.View.Records[g.Unit]
	machine, known := o.Machine(g.Machine)
	s := r.Status
	text := fmt.Sprintf("%s in phase %s: %s", s.State, s.Phase, s.Message)
	if s.Phase == "" {
		text = fmt.Sprintf("%s: %s", s.State, s.Message)
	}
	switch {
	case !g.Alive():
		return assessment{text: "leaving: " + o.DepartureOf(g.Unit)}
	case known && !machine.Running:
		return assessment{text: "its machine is stopped; run: " + suggest.Command(o.View.Model, "machine start "+string(g.Unit)), tolerance: time.Nanosecond}
	case !heard:
		return assessment{text: "waiting for the agent's first word", tolerance: errorTolerance}
	case o.Lost(g.Unit):
		return assessment{text: "lost: its agent does not answer", tolerance: errorTolerance}
	case goal.Unrelated:
		return assessment{text: text, reached: r.Conditions.Has(health.Unrelated)}
	case s.State != relation.Active:
		return assessment{text: text, tolerance: toleranceFor(r.Health())}
	case r.Applied.Revision < o.View.Spec.Revision:
		return assessment{text: fmt.Sprintf("waiting for revision %d", o.View.Spec.Revision)}
	}
	return assessment{text: text, reached: true}
}

// toleranceFor is zero, which means no limit, if each root cause is work in progress or heals by itself.
func toleranceFor(conditions health.List) (tolerance time.Duration) {
	for _, c := range conditions.RootFaults() {
		switch {
		case c.Heals:
		case c.Severity == health.SeverityBlocked:
			return blockedTolerance
		case c.Severity == health.SeverityError:
			tolerance = errorTolerance
		}
	}
	return tolerance
}

// For waits until the units reach a goal. It only watches: the cluster comes up without it. If
// the goal is not reached, the error names each unit's phase and cause, with its last log lines.
func For(ctx context.Context, m *model.Model, goal Goal, progress progress.Reporter) error {
	deadline := time.Now().Add(goal.Timeout)
	type trouble struct {
		tolerance time.Duration
		since     time.Time
	}
	troubled := map[ledger.Unit]trouble{}
	for {
		o, err := m.Observe(ctx)
		if err != nil {
			return err
		}
		var watched, short, failed []ledger.Grant
		for _, g := range o.View.Grants {
			if goal.Units != nil && !goal.Units(g) {
				continue
			}
			s := goal.assess(o, g)
			progress.Set(string(g.Unit), s.text)
			if watched = append(watched, g); !s.reached {
				short = append(short, g)
			}
			if was := troubled[g.Unit]; was.tolerance != s.tolerance {
				troubled[g.Unit] = trouble{s.tolerance, time.Now()}
			} else if s.tolerance > 0 && time.Since(was.since) > s.tolerance {
				failed = append(failed, g)
			}
		}
		if short == nil {
			if short = unconfirmed(ctx, m, goal, o, watched); short == nil {
				return nil
			}
		}
		switch {
		case failed != nil:
			return diagnose(ctx, m, "model "+m.Name+" cannot settle", goal, o, failed)
		case time.Now().After(deadline):
			return diagnose(ctx, m, fmt.Sprintf("model %s did not settle in %s", m.Name, goal.Timeout), goal, o, short)
		case !waiting.Sleep(ctx, model.PollEvery):
			return ctx.Err()
		}
	}
}

// unconfirmed asks each unit directly, and returns those that fall short of the goal. Gossip
// takes seconds to notice that a unit has died.
func unconfirmed(ctx context.Context, m *model.Model, goal Goal, o model.Observation, grants []ledger.Grant) (short []ledger.Grant) {
	records := make([]relation.Record, len(grants))
	// A unit that does not answer is left with no record.
	provider.Each(asksAtOnce, grants, func(i int, g ledger.Grant) (err error) {
		records[i], err = m.Client.Record(ctx, api.PeerOf(g))
		return err
	})
	for i, grant := range grants {
		if o.View.Records[grant.Unit] = records[i]; records[i].Unit == "" {
			delete(o.View.Records, grant.Unit)
		}
		if !goal.assess(o, grant).reached {
			short = append(short, grant)
		}
	}
	return short
}

func diagnose(ctx context.Context, m *model.Model, summary string, goal Goal, o model.Observation, grants []ledger.Grant) error {
	report := []string{summary}
	for _, g := range grants[:min(len(grants), maxDiagnoses)] {
		report = append(report, fmt.Sprintf("%s: %s", g.Unit, goal.assess(o, g).text))
		// The log is an extra, which a stopped machine or a lack of root may deny.
		_ = logs.Read(ctx, m, logs.Query{Units: []ledger.Grant{g}, Lines: 8}, func(l logs.Line) { report = append(report, "    "+l.String()) })
	}
	if more := len(grants) - maxDiagnoses; more > 0 {
		report = append(report, fmt.Sprintf("and %d more units", more))
	}
	report = append(report, fmt.Sprintf("The agents go on trying; see %q and %q", m.Command("status"), m.Command("debug-log")))
	return errors.New(strings.Join(report, "\n"))
}
