// Package node holds the phases that masters and workers share: what makes a
// machine a Kubernetes node, and what undoes that.
package node

import (
	"sync/atomic"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/network"
	"coven/shared/node/kubeadm"
	"coven/shared/node/rollout"
	"coven/shared/storage"
)

// Node is a unit in its capacity as a Kubernetes node. Its fields only cache
// observations; they are used under the unit's lock.
type Node struct {
	*agent.Unit
	// Sign gets the kubelet's keys signed. If nil, a master is called.
	Sign api.Signer
	// Facts observes the machine.
	Facts func() Facts

	phases       []phase.Phase
	pacer        *rollout.Pacer
	next         recheck
	verified     map[string]fileStamp
	kubeletStage kubeadm.Stage
	images       recheck
	planner      network.Planner
	leaks        recheck
	readiness    recheck
	cephProbe    agent.Job[storage.Probe]
	// hurries is decided with the images, once a pass: the kubelet may start at any moment.
	hurries bool
	// uninitialized is set while the Node waits for a cloud controller.
	uninitialized bool
	// touched is set by an action that may have changed the node, outside the lock.
	touched atomic.Bool
	api     apiClient
}

// New makes the node of a unit.
func New(u *agent.Unit) *Node {
	return &Node{
		Unit:         u,
		Facts:        observeFacts,
		verified:     map[string]fileStamp{},
		kubeletStage: kubeadm.Stage{Path: u.Path("staging", "kubelet.json")},
	}
}

// recheck spaces out an observation that costs too much for every pass.
type recheck struct {
	inputs string
	at     time.Time
}

// every runs check, unless it passed for the same inputs within the period.
func (r *recheck) every(period time.Duration, inputs string, check func() error) error {
	if inputs == r.inputs && time.Since(r.at) < period {
		return nil
	}
	*r = recheck{}
	if err := check(); err != nil {
		return err
	}
	*r = recheck{inputs, time.Now()}
	return nil
}

// hasRun reports whether a kubelet of Coven's ever ran on the machine.
func (n *Node) hasRun() bool {
	return host.Exists(n.kubeletStage.Path) && host.Exists(kubeletDir+"/pods")
}
