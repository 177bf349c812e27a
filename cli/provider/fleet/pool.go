package fleet

import (
	"net/netip"
	"slices"

	"coven/templates/metallb"
)

// A model's own subnet gives LoadBalancer Services the addresses that end in these numbers.
const firstOfPool, lastOfPool = 200, 239

// OwnPool returns addresses for LoadBalancer Services. There are none unless the provider has made the machines' network.
func (f *Fleet) OwnPool() (pool metallb.Pool) {
	for _, subnet := range f.Provider.Subnets() {
		ending := func(n byte) netip.Addr {
			bytes := subnet.Addr().AsSlice()
			address, _ := netip.AddrFromSlice(append(bytes[:len(bytes)-1], n))
			return address
		}
		pool = append(pool, metallb.Range{First: ending(firstOfPool), Last: ending(lastOfPool)})
	}
	return pool
}

// IsOwnPool reports whether a pool is one that OwnPool has given, perhaps before the model gained IPv6.
func (f *Fleet) IsOwnPool(pool metallb.Pool) bool {
	own := f.OwnPool()
	return len(pool) > 0 && len(pool) <= len(own) && slices.Equal(pool, own[:len(pool)])
}
