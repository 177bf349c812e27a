package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
)

const (
	// listTimeout is how long one master has to list the NetworkPolicies.
	listTimeout     = 10 * time.Second
	adminKubeconfig = "/etc/kubernetes/admin.conf"
)

// BeginsEnforcement reports whether a refresh of the units makes one of them begin to enforce NetworkPolicies.
// It goes by each node's record, because the spec is no guide: it may gain the option when only one master is
// refreshed, or lack it when all units are.
func BeginsEnforcement(v relation.View, units []ledger.Grant) bool {
	return v.Spec.Cluster().EnforcesPolicies() && slices.ContainsFunc(units, func(g ledger.Grant) bool {
		r, published := v.Records[g.Unit]
		return published && g.Role.IsNode() && !r.Applied.KnowsPolicies
	})
}

// PolicyNotice names the NetworkPolicies that a refresh puts in force, one on each line, and ends with turnOff.
// It is empty if there is none. If no master can list them it says so, since a refresh may be the cluster's repair.
func PolicyNotice(ctx context.Context, masters []Machine, turnOff string) []string {
	names, err := listPolicies(ctx, masters)
	switch {
	case err != nil:
		return []string{fmt.Sprintf("WARNING The new agents enforce NetworkPolicies, and those that will begin to count cannot be named: %v", err), turnOff}
	case len(names) == 0:
		return nil
	}
	lines := []string{"The new agents enforce NetworkPolicies. These will begin to count on each node that is refreshed:"}
	for _, name := range names {
		lines = append(lines, "  "+name)
	}
	return append(lines, turnOff)
}

// listPolicies asks each master in turn, and returns the last one's error if none answers.
func listPolicies(ctx context.Context, masters []Machine) ([]string, error) {
	failure := errors.New("no master is running")
	for _, m := range masters {
		names, err := m.policies(ctx)
		if err == nil {
			return names, nil
		}
		failure = fmt.Errorf("on machine %s: %s", m.ID, host.LastLines(err.Error(), 1))
	}
	return nil, failure
}

// policies runs a master's own kubectl, which needs nothing of its agent. With --raw it writes no cache there.
func (m Machine) policies(ctx context.Context) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	out, err := m.Run(ctx, nil, host.Bin("kubectl"), "--kubeconfig="+adminKubeconfig, "get", "--raw=/apis/networking.k8s.io/v1/networkpolicies")
	if err != nil {
		return nil, err
	}
	var list struct {
		Items []struct {
			Metadata struct{ Namespace, Name string }
		}
	}
	if err := json.Unmarshal(out, &list); err != nil {
		return nil, fmt.Errorf("cannot read what kubectl printed: %w", err)
	}
	for _, policy := range list.Items {
		names = append(names, policy.Metadata.Namespace+"/"+policy.Metadata.Name)
	}
	return names, nil
}
