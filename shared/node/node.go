// Package node holds the components that make a machine a Kubernetes node, and the
// phases that undo that. Masters and workers share them.
package node

import (
	"path/filepath"

	"github.com/spf13/cobra"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/netpol/enforcer"
	"coven/shared/node/inspector"
	"coven/shared/node/kubeadm"
)

// Node holds the components, for a role to list their phases. Their own fields only
// cache observations, and are used under the unit's lock.
type Node struct {
	Preflight *Preflight
	Payloads  *Payloads
	Runtime   *Runtime
	Images    *Images
	Archives  *Archives
	Parts     *Parts
	Network   *PodNetwork
	Policies  *Policies
	Proxy     *APIProxy
	Kubelet   *Kubelet
	Driver    *VolumeDriver
	Readiness *Readiness
	Actions   *Actions
	Inspector *inspector.Inspector
}

// New wires the components of a unit's node. sign signs the kubelet's certificates; if it is nil, a master is asked.
func New(u *agent.Unit, sign api.Signer) Node {
	self := &u.Identity
	payloads := &Payloads{Role: u.Role, verified: map[string]fileStamp{}}
	images := &Images{Payloads: payloads, Services: u.Services}
	archives := &Archives{Self: self, Replica: u.Replica, Dir: u.Path("images")}
	readiness := &Readiness{Systemd: u.Services.Systemd, api: apiClient{credentials: u.Credentials}}
	policies := &Policies{Services: u.Services, Credentials: u.Credentials, Settings: &u.Settings, Log: u.Log}
	u.Metrics.Register(enforcer.Metrics{})
	return Node{
		Preflight: &Preflight{Role: u.Role, Settings: &u.Settings, Facts: observeFacts},
		Payloads:  payloads,
		Runtime:   &Runtime{Self: self, Replica: u.Replica, Vault: u.Vault, Services: u.Services, Images: images, Facts: observeFacts},
		Images:    images,
		Archives:  archives,
		Parts:     &Parts{Archives: archives},
		Network:   &PodNetwork{Role: u.Role, Policies: policies},
		Policies:  policies,
		Proxy:     &APIProxy{Services: u.Services, Log: u.Log},
		Kubelet: &Kubelet{
			Self: self, Sign: sign, Credentials: u.Credentials, Services: u.Services, Facts: observeFacts,
			stage: kubeadm.Stage{Path: kubeletStagePath(u.Role)},
		},
		Driver:    &VolumeDriver{Self: self, Replica: u.Replica, Vault: u.Vault, Services: u.Services, Packages: u.Packages, Jobs: u.Jobs, Log: u.Log},
		Readiness: readiness,
		Actions:   &Actions{Self: self, Replica: u.Replica, Systemd: u.Services.Systemd, Lock: u.Lock, Changed: readiness.Invalidate},
		Inspector: &inspector.Inspector{
			Replica: u.Replica, KubeletUnit: kubeletUnit,
			Settings: []string{filepath.Dir(containerdConfig), host.UnitPath(containerdUnit), host.UnitPath(proxyUnit), host.UnitPath(policyUnit)},
		},
	}
}

// Routes lists the calls that every node answers.
func (n Node) Routes() []agent.Route { return append(n.Archives.Routes(), n.Inspector.Route()) }

// Commands lists the subcommands that a node's systemd units and pods run.
func (n Node) Commands() []*cobra.Command {
	return []*cobra.Command{beforeStartCommand(), n.Proxy.command(), n.Policies.command(), cniPluginCommand(), imageServerCommand(), nftCommand()}
}
