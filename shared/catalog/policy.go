package catalog

// OptNetworkPolicy switches Coven's enforcement of NetworkPolicies.
const OptNetworkPolicy = "network-policy"

var policyOptions = []Option{{
	Name: OptNetworkPolicy,
	Description: "Whether Coven enforces NetworkPolicies. It stands aside for cni-backend none, " +
		"and on a node that runs another enforcer.",
	Default: "true",
	parse:   into(ParseBool, func(s *Settings, v bool) { s.NetworkPolicy = v }),
}}
