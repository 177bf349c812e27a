package api

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
)

// EnrolmentFile is in a unit's state folder from its installation to its removal.
const EnrolmentFile = "enrolment.json"

// StateDir is the state folder of the machine's unit of that role.
func StateDir(role catalog.Role) string { return filepath.Join(host.StateRoot, string(role)) }

// Installed reports whether the machine's agent of that role has a grant.
func Installed(role catalog.Role) bool {
	return host.Exists(filepath.Join(StateDir(role), EnrolmentFile))
}

// SocketPath is where an agent takes root's calls as an operator's. Its folder
// is root's alone.
func SocketPath(role catalog.Role) string {
	return filepath.Join(host.RunDir, string(role), "agent.sock")
}

// Local returns a client of the agent that listens on a socket of this machine,
// and the peer to call with it.
func Local(socket string) (*Client, Peer) {
	peer := Peer{Unit: "the agent", Address: netip.AddrPortFrom(netip.IPv6Loopback(), 1)}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	// The socket stands in for both TLS and the address.
	transport := &http.Transport{DialTLSContext: dial, DisableKeepAlives: true}
	return &Client{peers: map[Peer]*http.Client{peer: {Transport: transport}}}, peer
}

// Summary asks a unit for its view in brief.
func (c *Client) Summary(ctx context.Context, peer Peer) (Summary, error) {
	return call[Summary](ctx, c, peer, http.MethodGet, SummaryPath, nil)
}

// Leave has a unit ask the masters for its own removal. It is safe to repeat.
func (c *Client) Leave(ctx context.Context, peer Peer) (ledger.Signed, error) {
	return call[ledger.Signed](ctx, c, peer, http.MethodPost, LeavePath, struct{}{})
}
