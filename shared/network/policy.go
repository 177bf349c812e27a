package network

import (
	"encoding/json"
	"slices"

	"coven/shared/host"
)

// PolicyPlugin is the CNI plugin that holds each new pod until its NetworkPolicies are in force.
const PolicyPlugin = "coven-policy"

// HoldsPods reports whether the installed conflist has PolicyPlugin.
func HoldsPods() bool {
	var list conflist
	return json.Unmarshal(host.Content(ConfPath), &list) == nil && slices.ContainsFunc(list.Plugins, func(p plugin) bool { return p.Type == PolicyPlugin })
}
