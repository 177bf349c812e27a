package monitoring

import (
	"net/netip"

	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Job is one kind of target, and the value of its series' job label.
type Job string

// The jobs. Kubernetes' components have the names that upstream's own rules and dashboards expect.
const (
	Agent             Job = "coven-agent"
	APIServer         Job = "kube-apiserver"
	ControllerManager Job = "kube-controller-manager"
	Scheduler         Job = "kube-scheduler"
	Etcd              Job = "etcd"
	Kubelet           Job = "kubelet"
	CAdvisor          Job = "cadvisor"
	KubeProxy         Job = "kube-proxy"
)

// TargetsPath is where a master's metrics proxy serves Targets.
const TargetsPath = "/targets"

// ProxyPath is where a node's metrics proxy serves a job's metrics.
func (j Job) ProxyPath() string { return "/metrics/" + string(j) }

// TargetGroup is an entry of Prometheus's HTTP service discovery.
type TargetGroup struct {
	Targets []netip.AddrPort `json:"targets"`
	Labels  TargetLabels     `json:"labels"`
}

// TargetLabels say how a target is scraped, and which labels its series get.
type TargetLabels struct {
	Scheme      string      `json:"__scheme__"`
	Path        string      `json:"__metrics_path__"`
	Job         Job         `json:"job"`
	Cluster     string      `json:"cluster"`
	Application string      `json:"application"`
	Instance    ledger.Unit `json:"instance"`
}

// Targets lists all that there is to scrape on the units that stay. A lost unit is listed, so that it shows as down.
func Targets(v relation.View) []TargetGroup {
	leader, _ := v.Leader()
	groups := []TargetGroup{}
	for _, g := range v.Select(ledger.Grant.Alive) {
		add := func(job Job, scheme string, port uint16, path string) {
			groups = append(groups, TargetGroup{
				Targets: []netip.AddrPort{netip.AddrPortFrom(g.Address, port)},
				Labels:  TargetLabels{Scheme: scheme, Path: path, Job: job, Cluster: v.Model, Application: g.Unit.App(), Instance: g.Unit},
			})
		}
		ports := catalog.ForRole(g.Role).Ports
		add(Agent, "http", ports.Metrics, "/metrics")
		if g.Role == catalog.Master {
			add(APIServer, "https", catalog.APIServerPort, "/metrics")
			for _, job := range []Job{ControllerManager, Scheduler, Etcd} {
				add(job, "https", ports.MetricsProxy, job.ProxyPath())
			}
		}
		if g.Role.IsNode() {
			add(Kubelet, "https", catalog.KubeletPort, "/metrics")
			add(CAdvisor, "https", catalog.KubeletPort, "/metrics/cadvisor")
			if !leader.Conditions.Has(health.KubeProxyOff) {
				add(KubeProxy, "https", ports.MetricsProxy, KubeProxy.ProxyPath())
			}
		}
	}
	return groups
}
