package node

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/node/apiproxy"
	"coven/shared/node/kubeadm"
)

const proxyConfig = host.ConfigDir + "/api-proxy.json"

// APIProxy runs the local proxy through which the node reaches the API servers.
type APIProxy struct {
	Services *agent.Services
	Log      *slog.Logger
}

// Phase keeps the proxy's list of masters up to date, and its service running.
func (ap *APIProxy) Phase() phase.Phase {
	return phase.Phase{
		Name: "api-proxy", Summary: "Run the local proxy to the granted masters",
		Run: func(ctx context.Context, p *phase.Pass) error {
			control, err := agent.Control(p)
			if err != nil {
				return err
			}
			file, err := host.Stored(proxyConfig, apiproxy.Config{Backends: p.View.APIServers(), CA: control.CA})
			if err != nil {
				return err
			}
			if err := p.Write(file); err != nil {
				return err
			}
			// The proxy rereads its file, so that is no input: a new master cuts no connection.
			return keepService(ctx, p, ap.Services, host.Service{
				Name:        proxyUnit,
				Description: "proxy to the Kubernetes API",
				Command:     []string{host.Bin(ap.Services.Role.Agent()), "api-proxy"},
				Settings:    []host.Setting{{Name: "Type", Value: "exec"}},
			}, "")
		},
	}
}

// CheckAPI is the phase that holds back a kubelet's first start until an API
// server has started. The proxy keeps the kubelet waiting for the last seconds; one
// that starts much sooner backs off, and joins later.
func (ap *APIProxy) CheckAPI() phase.Phase {
	return phase.Phase{
		Name: "check-api", Summary: "Wait for an API server before the kubelet's first start",
		Run: func(ctx context.Context, p *phase.Pass) error {
			if kubeletHasRun(ap.Services.Role) || slices.ContainsFunc(p.View.APIServers(), func(server netip.AddrPort) bool { return apiproxy.Listens(ctx, server) }) {
				return nil
			}
			return phase.Waiting("waiting for the Kubernetes API on %v", p.View.APIServers())
		},
	}
}

func (ap *APIProxy) command() *cobra.Command {
	return &cobra.Command{
		Use:   "api-proxy",
		Short: "Run the node's API proxy, as its systemd unit does",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A kubelet that has run before asks the API about its volumes before it starts any pod,
			// the API server's too. It goes on at once if it is refused, but retries for ten seconds if it is cut off.
			if ap.Services.Role == catalog.Master && kubeletHasRun(ap.Services.Role) {
				apiproxy.AwaitBackend(cmd.Context(), proxyConfig)
			}
			l, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", kubeadm.ProxyAddress())
			if err != nil {
				return err
			}
			return apiproxy.Serve(cmd.Context(), l, proxyConfig, ap.Log)
		},
	}
}
