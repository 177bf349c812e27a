package node

import (
	"context"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/node/apiproxy"
)

const proxyConfig = host.ConfigDir + "/api-proxy.json"

// Proxy is the phase that runs the node's way to the API.
func (n *Node) Proxy() phase.Phase {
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
			return n.keep(ctx, p, host.Service{
				Name:        proxyUnit,
				Description: "proxy to the Kubernetes API",
				Command:     []string{host.Bin(n.Role.Agent()), "api-proxy"},
				Settings:    []host.Setting{{Name: "Type", Value: "exec"}},
			}, "")
		},
	}
}
