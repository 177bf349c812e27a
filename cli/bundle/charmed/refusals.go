package charmed

import (
	"path"

	"coven/shared/catalog"
)

// Refusal says why Coven cannot stand in for a charm.
type Refusal struct {
	Cause string
	// Instead is what to do once the application is removed.
	Instead string
}

// refusals lists the charms of the usual overlays, as patterns for path.Match.
var refusals = []struct {
	charms []string
	Refusal
}{
	{[]string{"ceph", "ceph-*", "microceph"}, Refusal{
		"Coven deploys no Ceph for production, and has a driver of its own",
		"set " + catalog.OptCephMonitors + ", " + catalog.OptCephUser + " and " + catalog.OptCephKey + " on the control plane to use a Ceph that you run",
	}},
	{[]string{"aws-*", "azure-*", "gcp-*", "openstack-*", "vsphere-*", "cinder-csi"}, Refusal{
		"Coven has no cloud integration", "do without the cloud's load balancers, volumes and identities",
	}},
	{[]string{"vault", "vault-*"}, Refusal{
		"Coven cannot take certificates or keys from Vault", "let the masters be the certificate authority",
	}},
	{[]string{"mysql*", "percona-cluster"}, Refusal{
		"Coven runs no database", "run it elsewhere if more than Vault or Keystone uses it",
	}},
	{[]string{"keystone", "keystone-*"}, Refusal{
		"Coven cannot sign users in through Keystone", "use certificates or service accounts",
	}},
	{[]string{"cilium", "kube-ovn", "tigera-*"}, Refusal{
		"Coven's pod network is no stand-in for it",
		"use Coven's network, or set " + catalog.OptCNIBackend + " to " + string(catalog.NoBackend) + " on the control plane and install yours with kubectl",
	}},
	{[]string{"docker", "kata"}, Refusal{
		"Coven's nodes run containerd with runc only", "run the pods on those",
	}},
	{[]string{"hacluster", "keepalived"}, Refusal{
		"Coven manages no virtual address", ownBalancer,
	}},
	{[]string{"elasticsearch", "filebeat", "grafana*", "graylog", "kibana", "nagios", "nrpe", "prometheus*", "telegraf"}, Refusal{
		"Coven deploys no monitoring or logging", "run it in the cluster or elsewhere",
	}},
}

// Refused reports whether the charm is one of those that usually go with
// Charmed Kubernetes and have no stand-in.
func Refused(name string) (Refusal, bool) {
	for _, r := range refusals {
		for _, pattern := range r.charms {
			if match, _ := path.Match(pattern, name); match {
				return r.Refusal, true
			}
		}
	}
	return Refusal{}, false
}
