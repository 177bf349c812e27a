package charmed

import (
	"fmt"
	"strings"

	"coven/shared/catalog"
)

// assignment is a value for an option of the catalog.
type assignment struct{ option, value string }

// surroundings is the other facts of the bundle that an option's translation depends on.
type surroundings struct {
	app Application
	// networked is set when the bundle has an application for the pod network.
	networked bool
}

func backend(b catalog.Backend) []assignment {
	return []assignment{{catalog.OptCNIBackend, string(b)}}
}

// fromTunnelMode reads Calico's vxlan and ipip. Coven's one tunnel serves for both.
func fromTunnelMode(mode string, _ surroundings) ([]assignment, error) {
	switch strings.ToLower(mode) {
	case "always", "crosssubnet":
		return backend(catalog.VXLAN), nil
	case "never", "":
		return nil, nil
	}
	return nil, fmt.Errorf("%q is not a mode; write Always, CrossSubnet or Never", mode)
}

// fromVXLAN routes pod traffic as it is, as Calico does, when both tunnels are off.
func fromVXLAN(mode string, s surroundings) ([]assignment, error) {
	ipip, _ := s.app.value("ipip")
	if tunnel, _ := fromTunnelMode(ipip, s); tunnel == nil && strings.EqualFold(mode, "never") {
		return backend(catalog.HostGateway), nil
	}
	return fromTunnelMode(mode, s)
}

// fromMissingNetwork turns off Coven's pod network when the operator will install their own.
func fromMissingNetwork(ignore string, s surroundings) ([]assignment, error) {
	if ignore == yes && !s.networked {
		return backend(catalog.NoBackend), nil
	}
	return nil, nil
}

// fromBalancerAddresses gives clients the first address, and the certificate all.
func fromBalancerAddresses(value string, _ surroundings) ([]assignment, error) {
	addresses := strings.Fields(value)
	if len(addresses) == 0 {
		return nil, nil
	}
	return []assignment{{catalog.OptAPIEndpoint, addresses[0]}, {catalog.OptExtraSANs, strings.Join(addresses, " ")}}, nil
}
