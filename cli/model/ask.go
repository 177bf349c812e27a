package model

import (
	"context"
	"time"

	"coven/shared/agent/api"
	"coven/shared/waiting"
)

// AskWithRetry asks the masters until one answers or refuses, and otherwise returns the last error. The request must be safe to repeat.
func AskWithRetry[T any](ctx context.Context, m *Model, ask func(api.Peer) (T, error)) (T, error) {
	// Agents that are restarting, or founding the cluster, answer within seconds.
	const timeout = 20 * time.Second
	for deadline := time.Now().Add(timeout); ; {
		answer, err := api.AskMasters(m.Store.View(), ask)
		if err == nil || api.IsFinal(err) || !waiting.Sleep(ctx, PollEvery) || time.Now().After(deadline) {
			return answer, err
		}
	}
}
