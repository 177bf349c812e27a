// Package actions follows the tasks of units, and moves an e2e unit's tests and results.
package actions

import (
	"context"
	"time"

	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

const (
	taskPoll = time.Second
	// taskSilence is how long a unit may fail to answer for a task that is watched.
	taskSilence = time.Minute
)

// StopTask cancels a task, and waits for its end.
func StopTask(ctx context.Context, m *model.Model, g ledger.Grant, number int) (api.Task, error) {
	t, err := m.Client.CancelTask(ctx, api.PeerOf(g), number)
	if err != nil {
		return t, err
	}
	return WatchTask(ctx, m, g, t, func(api.Event) {})
}

// WatchTask passes on a task's log until it has ended. Ending ctx leaves the task running.
func WatchTask(ctx context.Context, m *model.Model, g ledger.Grant, t api.Task, log func(api.Event)) (api.Task, error) {
	for shown, answered := 0, time.Now(); ; {
		for _, e := range t.Log[min(len(t.Log), max(0, shown-t.Dropped)):] {
			log(e)
		}
		if shown = t.Dropped + len(t.Log); t.Outcome != nil {
			return t, nil
		}
		if !waiting.Sleep(ctx, taskPoll) {
			return t, ctx.Err()
		}
		if now, err := m.Client.Task(ctx, api.PeerOf(g), t.Number); err == nil {
			t, answered = now, time.Now()
		} else if api.IsFinal(err) || time.Since(answered) > taskSilence {
			return t, err
		}
	}
}
