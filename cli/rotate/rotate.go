// Package rotate starts a rotation of a model's keys, and follows it. The masters do the work.
package rotate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"coven/cli/kubeconfig"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

// Ask runs the masters' action, which starts or resumes a rotation, plans one, or describes the keys.
func Ask(ctx context.Context, m *model.Model, args catalog.Args) (api.Results, error) {
	outcome, err := model.AskWithRetry(ctx, m, func(master api.Peer) (api.Outcome, error) {
		return m.Client.Action(ctx, master, catalog.ActRotate, args, func(api.Event) {})
	})
	switch {
	case api.IsFinal(err) && !knowsRotation(m):
		return nil, fmt.Errorf("%w; the masters run an older Coven, so first run: %s", err, m.Command("refresh"))
	case err == nil && outcome.Failure != "":
		return nil, errors.New(outcome.Failure)
	}
	return outcome.Results, err
}

func knowsRotation(m *model.Model) bool {
	v := m.Store.View()
	leader, _ := v.Leader()
	return leader.Keys != nil
}

// Follow shows a rotation until it has ended, and keeps the folder's kubeconfig working meanwhile. If
// the overlap would outlast the timeout, it returns the rotation once only that is left. before has the keys from before the request.
func Follow(ctx context.Context, m *model.Model, before ledger.Keys, timeout time.Duration, progress progress.Reporter) (left *ledger.Rotation, err error) {
	deadline, advised := time.Now().Add(timeout), ""
	var step uint64
	for {
		o, err := m.Observe(ctx)
		if err != nil {
			return nil, err
		}
		r, waits := o.View.Keys.Rotation, o.View.Waits().Keys
		// A master that is out of reach at one step is asked again at the next look.
		if now := o.View.Keys.Now.Step; now != step && kubeconfig.Update(ctx, m) == nil {
			step = now
		}
		if r == nil && (before.Rotation != nil || o.View.Keys.Now.Step > before.Now.Step) {
			return nil, kubeconfig.Update(ctx, m)
		}
		// The master that answered may not have heard of the start yet.
		state := "starting"
		if r != nil {
			state = r.String()
		}
		if waits.Cause != "" {
			state += ": " + waits.Cause
		}
		progress.Set("keys", state)
		if h, halted := o.View.Halted(); halted && h.Renewal {
			return nil, fmt.Errorf("the rotation has halted: %s; mend that, and run this command again", h.Cause)
		}
		if advice := waits.Cause + "; " + waits.Fix; waits.Fix != "" && advice != advised {
			progress.Note("WARNING " + advice)
			advised = advice
		}
		if r != nil && r.Stage == ledger.Reissuing && r.Since.Add(r.Overlap).After(deadline) && (!r.ReachesPods() || !r.Reissued.IsZero()) {
			return r, nil
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("after %s the masters are still %s; they go on, and this command follows them again", timeout, state)
		}
		if !waiting.Sleep(ctx, 2*model.PollEvery) {
			return nil, fmt.Errorf("interrupted; the masters go on, and %q follows them again", m.Command("rotate"))
		}
	}
}
