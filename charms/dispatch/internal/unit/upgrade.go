package unit

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/payload"
)

// The masters' resource is the payload that the cluster is to run.

// resource is the payload that is attached to a unit's application, as the unit last fetched it.
type resource struct {
	id string
	// fault is why the cluster cannot move to it.
	fault error
}

// weighResource compares as far as this machine has the payloads. The masters' agents have the last word.
func (u *unit) weighResource(s sight) resource {
	r := resource{id: u.state.Resource}
	if r.id == "" || r.id == s.Spec.Payload {
		return r
	}
	to, err := heldPayload(r.id)
	if err != nil {
		return resource{r.id, err}
	}
	r.fault = payload.CheckCluster(s, to.Manifest, func(id string) *payload.Payload {
		if from, err := heldPayload(id); err == nil {
			return from
		}
		return nil
	})
	return r
}

// request is a master's, for its resource. One that is refused still ends the holding of the one before.
func (r resource) request(s sight) request {
	if r.fault != nil {
		return request{Proposal: ledger.Proposal{Base: s.Spec.Revision, Upgrade: s.Spec.Payload}, what: "drop the held upgrade", reversible: true}
	}
	return request{Proposal: ledger.Proposal{Base: s.Spec.Revision, Upgrade: r.id}, what: fmt.Sprintf("take payload %.12s", r.id), ticket: r.id, reversible: true}
}

// confirmResource comes before a master proposes its resource. Units hear of a
// new one at different moments, and one that is behind must not take the cluster back.
func (u *unit) confirmResource(ctx context.Context) error {
	id, err := u.readResource(ctx, func(*payload.Archive) error { return nil })
	if err != nil || id == u.state.Resource {
		return err
	}
	u.state.Resource, u.unfinished = "", true
	return cmp.Or(u.save(), phase.Busy("another payload is attached by now"))
}

// checkPayload has the status tell how the unit's resource stands to the cluster's payload.
func (u *unit) checkPayload(ctx context.Context, p *phase.Pass, s sight, r resource) error {
	if r.id == "" || r.id == s.Spec.Payload {
		return nil
	}
	// No event tells a worker what the masters make of it.
	u.unfinished = true
	app, masters := u.juju.Unit.App(), s.Spec.MasterApp()
	switch {
	case !u.isMaster() && !holdsPayload(s.Spec.Payload):
		return phase.Blocked("the cluster moves to payload %.12s, and %s has %.12s; attach the one that %s has, with: %s", s.Spec.Payload, app, r.id, masters, attachCommand(app))
	case r.fault != nil:
		return phase.Blocked("%s: %v; to keep the cluster's, run: %s", otherPayload(r.id, s.Spec.Payload), r.fault, attachCommand(app))
	case r.id == s.HeldPayload && u.isMaster():
		return nil
	case r.id == s.HeldPayload:
		p.Warn("payload %.12s waits for the %s action of %s", r.id, catalog.ActApply, masters)
		return nil
	}
	if err := u.turnedDown(ctx, r.id); err != nil {
		return err
	}
	if u.isMaster() {
		return phase.Waiting("waiting for the leader to start the upgrade to payload %.12s", r.id)
	}
	return phase.Waiting("%s; waiting for %s to get it too, with: %s", otherPayload(r.id, s.Spec.Payload), masters, attachCommand(masters))
}

func otherPayload(attached, running string) string {
	return fmt.Sprintf("payload %.12s is attached, and the cluster runs %.12s", attached, running)
}

// misfit is why a node with a payload other than the spec's cannot join.
func misfit(a applicant, s sight) error {
	fix := "attach the same to all applications with juju attach-resource"
	if a.Payload == s.HeldPayload {
		fix = fmt.Sprintf("the upgrade is held, and the unit joins after the %s action", catalog.ActApply)
	}
	return errors.New(otherPayload(a.Payload, s.Spec.Payload) + "; " + fix)
}
