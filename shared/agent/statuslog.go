package agent

import (
	"context"
	"slices"
	"time"

	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/relation"
)

const (
	keptStatuses = 200
	// keptInARow bounds the entries in a row that have one state and one phase. A
	// failure whose message changes with each try would otherwise push out all else.
	keptInARow = 5
)

// statusLog is the path of the file in which a unit keeps its past statuses.
type statusLog string

func statusLogOf(u *Unit) statusLog { return statusLog(u.Path("status-log.json")) }

// add stores a status, unless it is the same as the last. A damaged file starts anew.
func (l statusLog) add(s relation.Status, now time.Time) error {
	past, err := host.LoadCache[[]api.PastStatus](string(l))
	if err != nil {
		return err
	}
	// Save leaves alone a file that would not change.
	return host.Save(string(l), withStatus(past, api.PastStatus{Time: now.UTC().Truncate(time.Second), State: s.State, Phase: s.Phase, Message: s.Message}))
}

func (l statusLog) route() Route {
	return Route{"GET " + api.StatusLogPath, Operators, JSON(func(context.Context, Caller, struct{}) ([]api.PastStatus, error) {
		return host.LoadOptional[[]api.PastStatus](string(l))
	})}
}

// withStatus returns the log with next at its end. Of many consecutive entries with one
// state and phase, it keeps the first few and the newest.
func withStatus(past []api.PastStatus, next api.PastStatus) []api.PastStatus {
	row := 0
	for _, p := range slices.Backward(past) {
		if p.State != next.State || p.Phase != next.Phase {
			break
		}
		row++
	}
	switch {
	case row > 0 && past[len(past)-1].Message == next.Message:
		return past
	case row >= keptInARow:
		past = past[:len(past)-1]
	}
	return append(past[max(0, len(past)-keptStatuses+1):], next)
}
