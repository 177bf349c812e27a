package api

import (
	"context"
	"net"
	"net/netip"
	"time"

	"coven/shared/host/reach"
	"coven/shared/spec"
)

// The subcommands of every agent that serve a front end which comes by SSH.
const (
	// CheckCommand reads a PreflightRequest and prints a PreflightResult.
	CheckCommand = "check"
	// ProbeCommand reads Probes and prints a list of reach.Failure for each. It
	// listens until its input ends.
	ProbeCommand = "probe"
	// RelayCommand connects to ADDRESS:PORT, prints RelayGreeting, and then passes bytes both ways.
	RelayCommand  = "relay"
	RelayGreeting = "connected\n"
)

// PreflightRequest describes the unit that a machine is to become.
type PreflightRequest struct {
	Spec spec.Spec `json:"spec"`
	App  string    `json:"app"`
	// Node and Address are the name and the address that its node would have.
	Node    string     `json:"node"`
	Address netip.Addr `json:"address"`
	// Copy is the number of bytes that are yet to be copied to Coven's folder of programs.
	Copy uint64 `json:"copy,omitempty"`
}

// PreflightResult lists what keeps a machine from becoming that unit.
type PreflightResult struct {
	// Faults each include their fix.
	Faults []string `json:"faults"`
	// Packages lists the distribution's packages that must be installed first.
	Packages []string `json:"packages"`
}

// Probe is ports to open, and ports to call.
type Probe struct {
	Listen []reach.Port `json:"listen,omitempty"`
	From   netip.Addr   `json:"from"`
	Try    []reach.Port `json:"try,omitempty"`
}

// Dial opens a TCP connection to a machine of the model.
type Dial func(ctx context.Context, to netip.AddrPort) (net.Conn, error)

// Detour is a Dial that may fall back on the direct one.
type Detour func(ctx context.Context, to netip.AddrPort, direct Dial) (net.Conn, error)

// Via has the client's calls take a detour, if that is not nil. Call it before the first call.
func (c *Client) Via(detour Detour) { c.detour = detour }

func (c *Client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil || c.detour == nil {
		return c.dialer.DialContext(ctx, network, address)
	}
	return c.detour(ctx, to, func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		return c.dialer.DialContext(ctx, network, to.String())
	})
}

// RedactCommand is the agent's subcommand that copies LogEntry values, as JSON, from
// its input to its output, without the secrets that the machine holds.
const RedactCommand = "redact"

// LogEntry is one line of a log.
type LogEntry struct {
	Time time.Time `json:"time"`
	Text string    `json:"text"`
}
