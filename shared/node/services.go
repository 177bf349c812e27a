package node

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/network"
)

// KubeletUnit is the name of the kubelet's service.
const KubeletUnit = kubeletUnit

const (
	containerdUnit = "containerd.service"
	kubeletUnit    = "kubelet.service"
	proxyUnit      = "coven-api-proxy.service"
	podsSlice      = "kubepods.slice"
)

// keepService runs one of the node's services, with its unit file among its inputs.
// Programs of the payload count by their checksums, which go into the unit; the
// agent's own program does not count, so replacing it restarts nothing.
func keepService(ctx context.Context, p *phase.Pass, services *agent.Services, s host.Service, program string, inputs ...string) error {
	if program != "" {
		pl, err := OpenPayload(p.Setup.Node)
		if err != nil {
			return err
		}
		f, _ := pl.File("bin/" + program)
		s.Settings = append(s.Settings, host.Setting{Name: "X-Program-SHA256", Value: f.SHA256})
	}
	s, inputs = WithInputs(services.Role, s, inputs...)
	return services.Ensure(ctx, p, s, inputs)
}

// WithInputs has a service record its inputs as it starts, and returns them with its unit file added.
func WithInputs(role catalog.Role, s host.Service, inputs ...string) (host.Service, []string) {
	inputs = append(inputs, host.UnitPath(s.Name))
	s.Prepare = slices.Concat([]string{host.Bin(role.Agent()), "before-start"}, s.Prepare, []string{s.Name}, inputs)
	return s, inputs
}

// flagForwardIPv6 is for a dual-stack kubelet. After a reboot it may start a pod before the agent's first pass, and
// the bridge plugin would then turn on forwarding in a way that costs the machine its advertised default route.
const flagForwardIPv6 = "forward-ipv6"

func beforeStartCommand() *cobra.Command {
	var address netip.Addr
	var forwardIPv6 bool
	beforeStart := &cobra.Command{
		Use:    "before-start SERVICE INPUT...",
		Short:  "Record the files that a service starts with",
		Hidden: true,
		Args:   cobra.MinimumNArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			if address.IsValid() {
				if here, err := network.HasAddress(address); err != nil {
					return err
				} else if !here {
					return fmt.Errorf("this machine lacks the node's address %s, so it may be a copy; not starting %s", address, args[0])
				}
			}
			if forwardIPv6 && host.HasIPv6() {
				if err := host.ForwardIPv6(); err != nil {
					return fmt.Errorf("cannot turn on IPv6 forwarding: %w", err)
				}
			}
			return host.Stamp(args[0], args[1:])
		},
	}
	beforeStart.Flags().TextVar(&address, "address", netip.Addr{}, "refuse to start unless the machine has this address")
	beforeStart.Flags().BoolVar(&forwardIPv6, flagForwardIPv6, false, "turn on IPv6 forwarding, and keep accepting router advertisements")
	return beforeStart
}
