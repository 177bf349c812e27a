package node

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/network"
	"coven/shared/node/apiproxy"
	"coven/shared/node/kubeadm"
)

const (
	containerdUnit = "containerd.service"
	kubeletUnit    = "kubelet.service"
	proxyUnit      = "coven-api-proxy.service"
)

// keep runs one of the node's services, with its unit file among its inputs.
// Programs of the payload count by their checksums, which go into the unit; the
// agent's own program does not count, so replacing it restarts nothing.
func (n *Node) keep(ctx context.Context, p *phase.Pass, s host.Service, program string, inputs ...string) error {
	if program != "" {
		pl, err := OpenPayload(p.Setup.Node)
		if err != nil {
			return err
		}
		f, _ := pl.File("bin/" + program)
		s.Settings = append(s.Settings, host.Setting{Name: "X-Program-SHA256", Value: f.SHA256})
	}
	inputs = append(inputs, host.UnitPath(s.Name))
	s.Prepare = slices.Concat([]string{host.Bin(n.Role.Agent()), "before-start"}, s.Prepare, []string{s.Name}, inputs)
	return n.Services.Ensure(ctx, p, s, inputs)
}

// Commands are the subcommands that the node's units run.
func (n *Node) Commands() []*cobra.Command {
	var address netip.Addr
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
			return host.Stamp(args[0], args[1:])
		},
	}
	beforeStart.Flags().TextVar(&address, "address", netip.Addr{}, "refuse to start unless the machine has this address")
	proxy := &cobra.Command{
		Use:   "api-proxy",
		Short: "Run the node's API proxy, as its systemd unit does",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A kubelet that has run before asks the API about its volumes before it starts any pod,
			// the API server's too. It goes on at once if it is refused, but retries for ten seconds if it is cut off.
			if n.Role == catalog.Master && n.hasRun() {
				apiproxy.AwaitBackend(cmd.Context(), proxyConfig)
			}
			l, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", kubeadm.ProxyAddress())
			if err != nil {
				return err
			}
			return apiproxy.Serve(cmd.Context(), l, proxyConfig, n.Log)
		},
	}
	return []*cobra.Command{beforeStart, proxy, imageServerCommand(), nftCommand()}
}
