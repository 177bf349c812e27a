package node

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/network"
)

const (
	// CodeServiceRules says that kube-proxy's rules are not in the node's kernel.
	CodeServiceRules health.Code = "service-rules-missing"

	kubeProxyName     = "kube-proxy"
	kubeProxyLiveness = "http://127.0.0.1:10256/livez"
)

// ServiceRules is the phase that wants kube-proxy's rules in the kernel. When a
// firewall's reload has flushed them, kube-proxy may not notice for an hour, so it is restarted.
func (n *Node) ServiceRules() phase.Phase {
	return phase.Phase{
		Name: "service-rules", Summary: "Check that kube-proxy's rules are there, and have it write them again if not", Aside: true,
		Run: func(ctx context.Context, p *phase.Pass) error {
			leader, _ := p.View.Leader()
			if present, err := network.HasServiceRules(); present || err != nil || leader.Conditions.Has(health.KubeProxyOff) {
				return err
			}
			missing := health.Waiting(CodeServiceRules, "Services do not work on this node: waiting for kube-proxy to write its rules").Because(health.KubeProxyAddon)
			// One that has yet to write them gains nothing by a restart.
			if !kubeProxyHasSynced(ctx) {
				return missing
			}
			// It may have written them only just now.
			if present, err := network.HasServiceRules(); present || err != nil {
				return err
			}
			err := p.Restart(kubeProxyName, "restart kube-proxy, since its rules were deleted", func() error { return n.CRI().RemoveContainers(ctx, kubeProxyName) })
			if err != nil {
				return err
			}
			return missing
		},
	}
}

// kubeProxyHasSynced reports whether kube-proxy runs, and has written its rules since it started.
func kubeProxyHasSynced(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, kubeProxyLiveness, nil)
	if err != nil {
		return false
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	var answer struct {
		Status struct {
			IPv4 struct{ LastUpdated time.Time }
		}
	}
	return json.NewDecoder(resp.Body).Decode(&answer) == nil && !answer.Status.IPv4.LastUpdated.IsZero()
}
