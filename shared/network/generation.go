package network

import (
	"context"
	"encoding/binary"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// tableCache keeps the last listing of the nftables table, which is by far the slowest thing that a plan observes.
type tableCache struct {
	generation uint32
	table      *tableState
}

// observe lists the table again only if any of nftables has changed.
func (m *tableCache) observe(ctx context.Context) (*tableState, error) {
	// A change between the two calls leaves an older generation here, and so causes another listing.
	now := rulesetGeneration()
	if now != 0 && now == m.generation {
		return m.table, nil
	}
	table, err := observeTable(ctx)
	if err == nil {
		*m = tableCache{now, table}
	}
	return table, err
}

// rulesetGeneration returns the kernel's count of nftables transactions, which is never 0. It returns 0 if the
// count cannot be read.
func rulesetGeneration() uint32 {
	req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0)
	req.AddData(&nl.Nfgenmsg{Version: unix.NFNETLINK_V0})
	replies, err := req.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil || len(replies) != 1 || len(replies[0]) < nl.SizeofNfgenmsg {
		return 0
	}
	attributes, err := nl.ParseRouteAttrAsMap(replies[0][nl.SizeofNfgenmsg:])
	if id := attributes[unix.NFTA_GEN_ID].Value; err == nil && len(id) == 4 {
		return binary.BigEndian.Uint32(id)
	}
	return 0
}
