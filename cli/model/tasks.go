package model

import (
	"context"
	"time"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

const (
	taskPoll = time.Second
	// taskSilence is how long a unit may fail to answer for a task that is watched.
	taskSilence = time.Minute
)

// Run runs an action on a unit. Ending ctx cancels it.
func (m *Model) Run(ctx context.Context, g ledger.Grant, action string, args catalog.Args, log func(api.Event)) (api.Outcome, error) {
	return m.client.Action(ctx, api.PeerOf(g), action, args, log)
}

// StartTask starts an action in the background.
func (m *Model) StartTask(ctx context.Context, g ledger.Grant, action string, args catalog.Args) (api.Task, error) {
	return m.client.StartTask(ctx, api.PeerOf(g), action, args)
}

// Task returns one of a unit's tasks, or for zero its newest.
func (m *Model) Task(ctx context.Context, g ledger.Grant, number int) (api.Task, error) {
	return m.client.Task(ctx, api.PeerOf(g), number)
}

// StopTask cancels a task, and waits for its end.
func (m *Model) StopTask(ctx context.Context, g ledger.Grant, number int) (api.Task, error) {
	t, err := m.client.CancelTask(ctx, api.PeerOf(g), number)
	if err != nil {
		return t, err
	}
	return m.WatchTask(ctx, g, t, func(api.Event) {})
}

// WatchTask passes on a task's log until it has ended. Ending ctx leaves the task running.
func (m *Model) WatchTask(ctx context.Context, g ledger.Grant, t api.Task, log func(api.Event)) (api.Task, error) {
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
		if now, err := m.Task(ctx, g, t.Number); err == nil {
			t, answered = now, time.Now()
		} else if api.IsFinal(err) || time.Since(answered) > taskSilence {
			return t, err
		}
	}
}
