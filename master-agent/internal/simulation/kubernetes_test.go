package simulation

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"coven/master-agent/internal/ceph"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/volumes"
	"coven/shared/ledger"
	"coven/shared/storage"
)

const volume = "rbd:volume"

// kubernetes has Nodes, and one pod with one volume that only one node may write to.
// Ceph's own lock on the volume is left out, so that only Coven's fences protect it.
type kubernetes struct {
	nodes map[string]*kubeNode
	// refused has the keys of the units that the access rules shut out.
	refused map[ledger.Key]bool
	// pod is the node that is to run it, and evicted is set when it is to stop there.
	pod        string
	evicted    bool
	attachment *attachment
	// blocked has the addresses that Ceph refuses.
	blocked map[netip.Addr]bool
}

type kubeNode struct {
	cordoned, outOfService, volumeInUse bool
	// reported is when its kubelet last did.
	reported time.Time
}

type attachment struct {
	node               string
	attached, deleting bool
}

// node returns a Node, or one that is not in the cluster if there is none.
func (k *kubernetes) node(name string) *kubeNode { return cmp.Or(k.nodes[name], new(kubeNode)) }

func (w *world) ready(name string) bool {
	return w.now.Sub(w.kube.node(name).reported) < 30*time.Second
}

// reachesAPI reports whether a machine can call an API server of the cluster that counts.
func (w *world) reachesAPI(m *machine) bool {
	return slices.ContainsFunc(w.machines, func(master *machine) bool { return w.servesAPI(master) && w.connected(m, master) })
}

func (w *world) servesAPI(m *machine) bool {
	c := w.quorumAt(m)
	return c != nil && c == w.record.cluster
}

// kubernetesActs runs the kubelets, the scheduler and the controller that asks for attachments.
func (w *world) kubernetesActs() {
	for _, m := range w.machines {
		if m.disk.ledger != nil && w.chance(70) && w.works(m) && !w.kube.refused[m.Key] && w.reachesAPI(m) {
			w.kubeletActs(m)
		}
	}
	k := &w.kube
	if !slices.ContainsFunc(w.machines, w.servesAPI) {
		return
	}
	if k.nodes[k.pod] == nil || k.node(k.pod).outOfService {
		k.pod, k.evicted = "", false
	}
	switch a := k.attachment; {
	case k.pod == "":
		k.pod = pick(w, slices.Sorted(maps.Keys(k.nodes)), func(name string) bool {
			return w.ready(name) && !k.nodes[name].cordoned && !k.nodes[name].outOfService
		})
	case a == nil:
		k.attachment = &attachment{node: k.pod}
	}
	// Kubernetes may ask for a detach at any time after the pod has gone, since it gives up waiting for a silent node.
	if a := k.attachment; a != nil && a.node != k.pod {
		a.deleting = true
	}
}

func (w *world) kubeletActs(m *machine) {
	k := &w.kube
	if k.nodes[m.Node] == nil {
		k.nodes[m.Node] = new(kubeNode)
	}
	n, a := k.nodes[m.Node], k.attachment
	n.reported = w.now
	switch wanted := k.pod == m.Node && !k.evicted; {
	case !wanted:
		if m.mounted, n.volumeInUse = false, false; k.pod == m.Node {
			k.pod, k.evicted = "", false
		}
	case !m.mounted && a != nil && a.node == m.Node && a.attached && !a.deleting && !k.blocked[m.Address]:
		w.log("%s mounts the volume", m)
		w.counts["mount"]++
		m.mounted, n.volumeInUse = true, true
	}
}

// serveVolume takes the steps of the volumes package for the one attachment.
func (t *term) serveVolume(ctx context.Context) error {
	w, k := t.a.w, &t.a.w.kube
	a := k.attachment
	if a == nil || a.attached && !a.deleting {
		return nil
	}
	var node *corev1.Node
	if err := t.api.do(func() error { node = w.nodeObject(a.node); return nil }); err != nil {
		return err
	}
	if !a.deleting {
		if node == nil || len(node.Spec.Taints) > 0 || ceph.Fenced(t.a.View(), a.node) {
			return nil
		}
		return t.api.do(func() error { a.attached = a.attached || !a.deleting; return nil })
	}
	switch volumes.PrecautionFor(node, volume, a.attached) {
	case volumes.AwaitUnmount:
		return nil
	case volumes.FenceNode:
		if err := t.fences.Fence(ctx, a.node, []string{volume}); err != nil {
			return err
		}
	}
	return t.api.do(func() error {
		if k.attachment == a {
			w.log("%s: detach the volume from %s", t.a.m, a.node)
			k.attachment = nil
		}
		return nil
	})
}

func (w *world) nodeObject(name string) *corev1.Node {
	n := w.kube.nodes[name]
	if n == nil {
		return nil
	}
	node := new(corev1.Node)
	if n.outOfService {
		node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}
	}
	if n.volumeInUse {
		node.Status.VolumesInUse = []corev1.UniqueVolumeName{"kubernetes.io/csi/" + storage.Driver + "^" + volume}
	}
	if w.ready(name) {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	return node
}

// kubeClient is a master's way to its own API server.
type kubeClient struct {
	w    *world
	from *machine
}

func (c kubeClient) do(effect func() error) error {
	return c.w.do(func() error {
		if !c.w.servesAPI(c.from) {
			return errLost
		}
		return effect()
	})
}

func (c kubeClient) edit(name string, f func(*kubeNode)) error {
	return c.do(func() error { f(c.w.kube.node(name)); return nil })
}

func (c kubeClient) CordonTemporarily(_ context.Context, name string) error {
	return c.edit(name, func(n *kubeNode) { n.cordoned = true })
}

func (c kubeClient) Uncordon(_ context.Context, name string) error {
	return c.edit(name, func(n *kubeNode) { n.cordoned = false })
}

func (c kubeClient) DeclareLost(_ context.Context, name string, _ kube.Changer) error {
	return c.edit(name, func(n *kubeNode) { c.w.checkMayEvict(name); n.outOfService = true })
}

func (kubeClient) Vacate(context.Context, string, kube.Changer) error { return nil }

func (c kubeClient) Drain(_ context.Context, name string, _ kube.Loss) error {
	return c.do(func() error {
		if k := &c.w.kube; k.pod == name {
			k.evicted = true
			return errors.New("waiting for the pod to stop")
		}
		return nil
	})
}

func (c kubeClient) DeleteNode(_ context.Context, name string) error {
	return c.do(func() error {
		if c.w.kube.nodes[name] != nil {
			c.w.checkMayEvict(name)
		}
		delete(c.w.kube.nodes, name)
		return nil
	})
}

func (c kubeClient) attached(_ context.Context, name string) (attached []string, err error) {
	err = c.do(func() error {
		if a := c.w.kube.attachment; a != nil && a.node == name {
			attached = []string{volume}
		}
		return nil
	})
	return attached, err
}

func (c kubeClient) shutOut(_ context.Context, revoke ledger.Change, commit func() error) error {
	err := c.do(func() error {
		for _, r := range must(revoke(c.from.agent.store.Ledger())).Revoked {
			c.w.kube.refused[r.Key] = true
		}
		return nil
	})
	if err != nil {
		return err
	}
	return commit()
}

// blocklist is Ceph's.
type blocklist struct{ w *world }

func (b blocklist) Block(_ context.Context, addresses []netip.Addr, _ []string) error {
	return b.set("block", addresses, true)
}
func (b blocklist) Unblock(_ context.Context, addresses []netip.Addr) error {
	return b.set("unblock", addresses, false)
}

func (b blocklist) set(what string, addresses []netip.Addr, blocked bool) error {
	return b.w.do(func() error {
		b.w.log("Ceph: %s %s", what, addresses)
		b.w.counts[what]++
		for _, a := range addresses {
			b.w.kube.blocked[a] = blocked
		}
		return nil
	})
}
