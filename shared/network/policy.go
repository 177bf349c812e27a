package network

import (
	"encoding/json"
	"slices"

	"coven/shared/host"
)

const (
	// PolicyPlugin is the CNI plugin that holds each new pod until its NetworkPolicies are in force.
	PolicyPlugin = "coven-policy"
	// BridgeName is the link that the pods are on.
	BridgeName = bridgeName
)

// HoldsPods reports whether the installed conflist has PolicyPlugin.
func HoldsPods() bool {
	var list conflist
	return json.Unmarshal(host.Content(ConfPath), &list) == nil && slices.ContainsFunc(list.Plugins, func(p plugin) bool { return p.Type == PolicyPlugin })
}

// PlanPolicySysctls has the bridge show its IPv6 packets to nftables. Even in an IPv4 cluster,
// pods could otherwise reach each other by their link-local addresses.
func PlanPolicySysctls() ([]Change, error) {
	filter := sysctl{"net.bridge.bridge-nf-call-ip6tables", "1"}
	if holds, err := filter.isSet(); holds || err != nil {
		return nil, err
	}
	return []Change{filter.set()}, nil
}
