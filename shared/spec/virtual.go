package spec

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"coven/shared/catalog"
	"coven/templates/metallb"
)

// VirtualAddresses are those that move between the machines, and that no machine may have as its own.
type VirtualAddresses struct {
	// API is zero if the API has none.
	API netip.Addr
	// Pool is for LoadBalancer Services.
	Pool metallb.Pool
}

// VirtualAddresses returns the addresses that the masters' options set aside.
func (s Spec) VirtualAddresses() VirtualAddresses { return s.Master().virtualAddresses() }

func (a Application) virtualAddresses() VirtualAddresses {
	// Check reports a pool that does not parse.
	pool, _ := metallb.ParsePool(a.Options[metallb.OptAddresses])
	return VirtualAddresses{a.Settings().APIVIP, pool}
}

// OptionWith names the option that sets an address aside, if one does.
func (v VirtualAddresses) OptionWith(address netip.Addr) (option string, found bool) {
	if address == v.API {
		return catalog.OptAPIVIP, v.API.IsValid()
	}
	return metallb.OptAddresses, v.Pool.Contains(address)
}

// All lists the addresses as ranges.
func (v VirtualAddresses) All() metallb.Pool {
	if !v.API.IsValid() {
		return v.Pool
	}
	return append(slices.Clip(v.Pool), metallb.Range{First: v.API, Last: v.API})
}

// SharedEndpoint is where clients anywhere reach the API. Its Host is empty if no option gives one.
func (c Cluster) SharedEndpoint() catalog.HostPort {
	if c.APIEndpoint.Host == "" && c.APIVIP.IsValid() {
		return catalog.HostPort{Host: c.APIVIP.String(), Port: catalog.APIServerPort}
	}
	return c.APIEndpoint
}

// checkVirtualAddresses lists the clashes of the virtual addresses with each other, and with those of pods and Services.
func (a Application) checkVirtualAddresses(app string) (faults []*FieldError) {
	fault := func(option, format string, args ...any) {
		faults = append(faults, &FieldError{App: app, Option: option, Err: fmt.Errorf(format, args...)})
	}
	v := a.virtualAddresses()
	apart := func(option string, ranges catalog.Ranges) {
		for _, r := range ranges {
			if r.Contains(v.API) {
				fault(catalog.OptAPIVIP, "%s is in %s %s; choose a free address on the masters' link", v.API, option, r)
			}
			if v.Pool.Overlaps(metallb.RangeOf(r)) {
				fault(metallb.OptAddresses, "it overlaps %s %s; choose free addresses of the nodes' network", option, r)
			}
		}
	}
	apart(catalog.OptPodCIDR, a.Settings().PodRanges)
	apart(catalog.OptServiceCIDR, a.Settings().ServiceRanges)
	if v.Pool.Contains(v.API) {
		fault(catalog.OptAPIVIP, "%s is in %s too, so a Service could get it; choose an address apart", v.API, metallb.OptAddresses)
	}
	return faults
}

// checkPool lists the options for load balancers that MetalLB could not follow together.
func (a Application) checkPool(app string) (faults []*FieldError) {
	pool, settings := a.virtualAddresses().Pool, a.Settings()
	_, hasPool := settings.Addons.Changes[metallb.OptAddresses]
	hasPeers := len(settings.Addons.Changes[metallb.OptPeers].Objects) > 0
	hasIPv6 := slices.ContainsFunc(pool, func(r metallb.Range) bool { return r.First.Is6() })
	switch {
	case hasPeers && !hasPool:
		faults = append(faults, &FieldError{app, metallb.OptPeers, errors.New("there is no address to announce; set " + metallb.OptAddresses + " too, or clear both")})
	case hasPeers && hasIPv6:
		faults = append(faults, &FieldError{app, metallb.OptPeers, errors.New("MetalLB's own BGP announces only IPv4; take the IPv6 addresses out of " + metallb.OptAddresses)})
	case hasIPv6 && settings.ServiceRanges != nil && len(settings.ServiceRanges.IPv6()) == 0:
		faults = append(faults, &FieldError{app, metallb.OptAddresses, errors.New("it has IPv6 addresses, and the cluster's Services have none; take them out, or add IPv6 ranges to " +
			catalog.OptPodCIDR + " and " + catalog.OptServiceCIDR)})
	}
	return faults
}

// WithMasterOption returns a copy of s in which an option of the masters has another value.
func (s Spec) WithMasterOption(name, value string) Spec {
	s = s.Complete()
	s.Master().Options[name] = value
	return s
}

// MovedTo returns the spec of a cluster that is restored into other subnets, of which the first is IPv4. Each virtual address
// that was in the subnet of an old master, or is IPv6, keeps its place in the new subnet of its family. It also lists the options that change.
func (s Spec) MovedTo(subnets []netip.Prefix, oldMaster netip.Addr) (_ Spec, changed []string) {
	if len(subnets) == 0 || subnets[0].Contains(oldMaster) {
		return s, nil
	}
	move := func(a netip.Addr) netip.Addr {
		for _, to := range subnets {
			if a.BitLen() == to.Addr().BitLen() && (a.Is6() || netip.PrefixFrom(oldMaster, to.Bits()).Contains(a)) {
				a, _ = netip.AddrFromSlice(slices.Concat(to.Addr().AsSlice()[:to.Bits()/8], a.AsSlice()[to.Bits()/8:]))
			}
		}
		return a
	}
	v := s.VirtualAddresses()
	if api := move(v.API); api != v.API {
		s, changed = s.WithMasterOption(catalog.OptAPIVIP, api.String()), append(changed, catalog.OptAPIVIP)
	}
	pool := slices.Clone(v.Pool)
	for i, r := range pool {
		// A range that reaches beyond the subnet is not of it.
		if first, last := move(r.First), move(r.Last); first != r.First && last != r.Last && !last.Less(first) {
			pool[i] = metallb.Range{First: first, Last: last}
		}
	}
	if _, overlaps := metallb.ParsePool(pool.String()); overlaps == nil && !slices.Equal(pool, v.Pool) {
		s, changed = s.WithMasterOption(metallb.OptAddresses, pool.String()), append(changed, metallb.OptAddresses)
	}
	return s, changed
}
