package node

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"

	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/network"
)

const (
	// CodeServiceRules says that kube-proxy's rules are not in the node's kernel.
	CodeServiceRules health.Code = "service-rules-missing"

	kubeProxyName    = "kube-proxy"
	kubeProxyMetrics = "http://127.0.0.1:10249/metrics"
	lastSyncMetric   = `kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv4"}`
)

// ServiceRules is the phase that checks for kube-proxy's rules in the kernel. When a
// firewall's reload has flushed them, kube-proxy may not notice for an hour, so it is restarted.
func (pn *PodNetwork) ServiceRules() phase.Phase {
	return phase.Phase{
		Name: "service-rules", Summary: "Check that kube-proxy's rules are there, and have it write them again if not", NonBlocking: true,
		Run: func(ctx context.Context, p *phase.Pass) error {
			leader, _ := p.View.Leader()
			if present, err := network.HasServiceRules(); present || err != nil || leader.Conditions.Has(health.KubeProxyOff) {
				pn.hadServiceRules = present
				return err
			}
			missing := health.Waiting(CodeServiceRules, "Services do not work on this node: waiting for kube-proxy to write its rules").Because(health.KubeProxyAddon)
			// A kube-proxy that has yet to write its rules gains nothing by a restart. Its metrics
			// show whether it has, but a patch may have moved them, so having seen the rules counts too.
			if !pn.hadServiceRules && !kubeProxyHasSynced(ctx) {
				return missing
			}
			// It may have written them only just now.
			if present, err := network.HasServiceRules(); present || err != nil {
				return err
			}
			err := p.Restart(kubeProxyName, "restart kube-proxy, since its rules were deleted", func() error { return runtimeOf(p).RemoveContainers(ctx, kubeProxyName) })
			if err != nil {
				return err
			}
			pn.hadServiceRules = false
			return missing
		},
	}
}

// kubeProxyHasSynced reports whether kube-proxy runs, and has written its rules since it started.
// Its health endpoints do not tell: they show an update as soon as it begins to try.
func kubeProxyHasSynced(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, kubeProxyMetrics, nil)
	if err != nil {
		return false
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return showsSync(resp.Body)
}

// showsSync reads kube-proxy's metrics.
func showsSync(metrics io.Reader) bool {
	for lines := bufio.NewScanner(metrics); lines.Scan(); {
		if at, found := strings.CutPrefix(lines.Text(), lastSyncMetric+" "); found {
			return at != "0"
		}
	}
	return false
}
