package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// OptNetworkPolicy switches Coven's enforcement of NetworkPolicies.
const OptNetworkPolicy = "network-policy"

var policyOptions = []Option{{
	Name: OptNetworkPolicy,
	Description: "Whether Coven enforces NetworkPolicies. It stands aside for cni-backend none, " +
		"and on a node that runs another enforcer.",
	Default: "true",
	parse:   into(ParseBool, func(s *Settings, v bool) { s.NetworkPolicy = v }),
}}

// The action that explains a verdict, and its parameters.
const (
	ActExplainPolicy = "explain-policy"

	paramFrom     = "from"
	paramTo       = "to"
	paramPort     = "port"
	paramProtocol = "protocol"
)

var explainPolicy = Action{
	Name:        ActExplainPolicy,
	Description: "Say which NetworkPolicies allow or deny a connection. Any node answers for any pods.",
	Params: []Param{
		{Name: paramFrom, Type: String, Description: "Who connects: NAMESPACE/POD, or an IP address.", Required: true},
		{Name: paramTo, Type: String, Description: "To whom: NAMESPACE/POD, or an IP address.", Required: true},
		{Name: paramPort, Type: Integer, Description: "The destination's own port, and not that of a Service before it.", Required: true},
		{Name: paramProtocol, Type: String, Description: "TCP, UDP or SCTP.", Default: "TCP"},
	},
	Check: func(args Args) error { _, err := ParseConnection(args); return err },
}

// Connection is one that an operator asks about.
type Connection struct {
	From, To End
	Protocol string
	Port     uint16
}

// End is a pod, or else an address.
type End struct {
	Namespace, Pod string
	Address        netip.Addr
}

// ParseConnection reads the completed args of the explain-policy action.
func ParseConnection(args Args) (Connection, error) {
	from, fromErr := parseEnd(paramFrom, args[paramFrom])
	to, toErr := parseEnd(paramTo, args[paramTo])
	c := Connection{from, to, strings.ToUpper(args[paramProtocol]), uint16(args.Number(paramPort))}
	switch {
	case int(c.Port) != args.Number(paramPort):
		return c, fmt.Errorf("%s=%s is not valid; give a number from 1 to 65535", paramPort, args[paramPort])
	case !slices.Contains([]string{"TCP", "UDP", "SCTP"}, c.Protocol):
		return c, fmt.Errorf("%s=%q is not valid; give TCP, UDP or SCTP", paramProtocol, args[paramProtocol])
	}
	return c, errors.Join(fromErr, toErr)
}

var podName = regexp.MustCompile(`^(?:([a-z0-9-]+)/)?([a-z0-9.-]+)$`)

func parseEnd(param, text string) (End, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return End{Address: address.Unmap().WithZone("")}, nil
	}
	match := podName.FindStringSubmatch(text)
	if match == nil {
		return End{}, fmt.Errorf("%s=%q is not valid; give NAMESPACE/POD, or one IP address", param, text)
	}
	return End{Namespace: cmp.Or(match[1], "default"), Pod: match[2]}, nil
}
