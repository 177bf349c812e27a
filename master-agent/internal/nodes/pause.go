package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/waiting"
)

// A drain is tried every drainEvery, and each try may take drainTimeout.
const drainEvery, drainTimeout = 500 * time.Millisecond, 20 * time.Second

// Pauses drains and uncordons nodes for their pause and resume actions.
type Pauses struct {
	Secrets *secrets.Holder

	// draining holds the units whose drain is under way on this master.
	draining sync.Map
}

// Cordon acts on the caller's own node, and no other.
func (ps *Pauses) Cordon(ctx context.Context, c agent.Caller, r api.Cordon, log func(string)) error {
	keys, err := ps.Secrets.Founded()
	if err != nil {
		return err
	}
	if !r.Drain {
		if !c.Alive() {
			return fmt.Errorf("%s is being removed", c.Unit)
		}
		ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
		defer cancel()
		return keys.Kube.Nodes.Cordon(ctx, c.Node, false)
	}
	if _, busy := ps.draining.LoadOrStore(c.Unit, true); busy {
		return fmt.Errorf("%s is being drained already", c.Node)
	}
	defer ps.draining.Delete(c.Unit)
	deadline, loss := time.Now().Add(r.Timeout), allowedLoss(r)
	for said := ""; ; {
		step, cancel := context.WithTimeout(ctx, drainTimeout)
		err := cmp.Or(keys.Kube.Nodes.Drain(step, c.Node, loss), keys.Kube.Nodes.Claim(step, c.Node))
		cancel()
		switch {
		case err == nil:
			return nil
		case errors.Is(err, kube.ErrWouldLose):
			return fmt.Errorf("cannot drain %s: %w", c.Node, err)
		case time.Now().After(deadline) || !waiting.Sleep(ctx, drainEvery):
			return fmt.Errorf("cannot drain %s in %s: %w; the node stays cordoned until it is resumed", c.Node, r.Timeout, err)
		case err.Error() != said:
			said = err.Error()
			log(said)
		}
	}
}

// allowedLoss is what the operator lets a pause destroy.
func allowedLoss(r api.Cordon) kube.Loss {
	switch {
	case r.Force:
		return kube.LosePods
	case r.DeleteEmptyDir:
		return kube.LoseScratch
	}
	return kube.LoseNothing
}
