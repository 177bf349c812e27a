package commit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"coven/master-agent/internal/addons"
	"coven/master-agent/internal/extras"
	"coven/master-agent/internal/membership"
	"coven/master-agent/internal/secrets"
	"coven/master-agent/internal/upkeep"
	"coven/master-agent/internal/vip"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/payload"
	"coven/shared/relation"
	"coven/shared/spec"
)

// Checker refuses changes that the cluster could not follow.
type Checker struct {
	Replica   *agent.Replica
	Vault     *agent.Vault
	Addons    *addons.Set
	Manifests *extras.Library
	Member    upkeep.Member
	VIP       *vip.Keeper
	// Members is the way to etcd's membership.
	Members func(*secrets.Keys) *membership.Members
}

// spec refuses a payload that is no upgrade, a quota below etcd's size, an address that the masters cannot hold, and add-ons that do not render.
func (c *Checker) spec(ctx context.Context, old, next ledger.Ledger) error {
	if next.Spec.Payload != old.Spec.Payload {
		if err := checkUpgrade(relation.View{Ledger: old, Records: c.Replica.View().Records}, next.Spec.Payload); err != nil {
			return err
		}
	}
	if refusal, err := c.Member.QuotaRefusal(ctx, old, next); err != nil {
		return fmt.Errorf("cannot compare the quota with etcd's size: %w", err)
	} else if refusal != "" {
		return api.Refuse(errors.New(refusal))
	}
	if err := c.VIP.Check(ctx, c.Replica.Grant().Address, old, next); err != nil {
		return err
	}
	return c.Addons.Check(old, next)
}

// checkUpgrade compares a new payload with all that any node runs or may be
// trying, so that an upgrade which failed at its first step can be taken back.
func checkUpgrade(v relation.View, id string) error {
	to, err := node.OpenPayload(id)
	if err != nil {
		return fmt.Errorf("this master lacks payload %.12s", id)
	}
	var lacking error
	refusal := payload.CheckCluster(v, to.Manifest, func(id string) *payload.Payload {
		from, err := node.OpenPayload(id)
		if err != nil {
			lacking = fmt.Errorf("cannot compare with payload %.12s, which a node runs and this master lacks; let the rollout finish first", id)
			return nil
		}
		return from
	})
	if refusal != nil {
		return api.Refuse(refusal)
	}
	return lacking
}

// secrets keeps a ledger from naming a new secret that no master has.
func (c *Checker) secrets(old, next ledger.Ledger) error {
	for _, ref := range next.SecretRefs() {
		if !slices.Contains(old.SecretRefs(), ref) && c.Vault.Size(ref) == 0 {
			return errors.New("the value of a secret option did not come with it, or is too old for the masters to keep; set it from its file")
		}
	}
	return nil
}

// manifests refuses extra manifests that could not be kept, and an add-on that would take one of their objects.
func (c *Checker) manifests(old, next ledger.Ledger, given spec.Secrets) error {
	change := extras.Change{Library: c.Manifests, Now: old.Spec.Manifests(), Next: next.Spec.Manifests(), Given: given}
	if len(change.Next) == 0 || next.Spec.Revision == old.Spec.Revision {
		return nil
	}
	// The check of the spec reports add-ons that do not render.
	before, _ := c.Addons.Render(old, ledger.AddonsOf(old.Spec))
	after, _ := c.Addons.Render(next, ledger.AddonsOf(next.Spec))
	return change.Check(before, after)
}
