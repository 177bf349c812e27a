package commit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// newRangesTimeout bounds the nodes' rehearsals of new ranges, within the time that a front end waits for a commit.
const newRangesTimeout = 8 * time.Second

// CheckNewRanges refuses a proposal with a new range if any node says that it could not follow. Other changes are tried
// and taken back, but a range stays. A node that does not answer in time holds nothing up.
func (pl *Planner) CheckNewRanges(ctx context.Context, p ledger.Proposal) error {
	if p.Configure == nil && p.Edit == nil && !p.Release {
		return nil
	}
	// The commit itself reports a proposal that does not apply.
	now, next, _ := pl.try(&p)
	added := next.Spec.Cluster().RangesAddedSince(now.Spec.Cluster())
	if len(added) == 0 {
		return nil
	}
	if err := checkAgents(pl.Unit.Replica.View(), added); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, newRangesTimeout)
	defer cancel()
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(maxRehearsals)
	for _, g := range rolloutNodes(next) {
		asking.Go(func() error {
			r := pl.rehearsal(next, g, p.Secrets)
			r.Committing = true
			_, err := pl.Unit.Client.Rehearse(ctx, api.PeerOf(g), r)
			if answer, answered := errors.AsType[*api.Error](err); answered {
				return api.Refuse(fmt.Errorf("cannot add %s, since %s could not follow: %w", added, g.Unit, answer))
			}
			return nil
		})
	}
	return asking.Wait()
}

// checkAgents refuses new ranges while a node's agent is too old for them. Such an agent reads a list as no range at
// all. It goes by the records, so that a node which is out of reach counts too.
func checkAgents(v relation.View, added catalog.Ranges) error {
	for _, g := range v.Nodes() {
		// The agents that know NetworkPolicies are the first to read lists of ranges.
		if runs := v.Records[g.Unit].Applied; len(added) > 0 && g.Alive() && runs.Agent != "" && !runs.KnowsPolicies {
			return api.Refuse(fmt.Errorf("cannot add %s, since the agent of %s is too old to read a list of ranges; refresh or remove that unit first", added, g.Unit))
		}
	}
	return nil
}

// rangeWarnings tells what an operator should know before a range is added.
func rangeWarnings(now, next spec.Cluster) (warnings []string) {
	if added := next.RangesAddedSince(now); len(added) > 0 {
		warnings = append(warnings, fmt.Sprintf("%s cannot be taken back, not even by a rollback", added))
	}
	if next.DualStack() && !now.DualStack() {
		warnings = append(warnings, "pods that run now get an IPv6 address only when they are made again")
		if next.Backend == catalog.NoBackend {
			warnings = append(warnings, "Kubernetes lets no Node's podCIDRs change, so only nodes that join later list an IPv6 subnet for your network")
		}
	}
	return warnings
}
