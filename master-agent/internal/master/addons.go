package master

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/spec"
	"coven/templates"
)

// rendered caches the add-ons of one payload and one set of values.
type rendered struct {
	payload string
	values  templates.Values
	objects []kube.Object
}

func (m *master) uploadConfig(ctx context.Context, p *phase.Pass) error {
	if !m.leads(p) {
		if leader, ok := p.View.Leader(); !ok || leader.Unit == m.Name {
			return phase.Waiting("waiting for the masters to elect a leader")
		}
		return nil
	}
	stored, err := m.pods.KubeadmConfig(ctx, p)
	if err != nil {
		return err
	}
	m.access.Lock()
	defer m.access.Unlock()
	access, err := kube.Access(m.Store.Ledger())
	if err != nil {
		return err
	}
	return m.secrets.Keep(ctx, p, append(access, stored...))
}

func marks(keys *secrets.Keys, l ledger.Ledger, g ledger.Grant) kube.Marks {
	return kube.Marks{Pool: l.Spec.Pool(g.Unit.App()), Subnet: g.Subnet, Unrelated: !l.Spec.Controlled(g.Unit.App()), Secret: keys.Authority.ModelSeed}
}

func (m *master) markControlPlane(ctx context.Context, p *phase.Pass) error {
	keys, err := m.secrets.Require()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	// The node-ready phase waits for a Node that is missing.
	if err := keys.Kube.Mark(ctx, p.Self.Node, marks(keys, p.View.Ledger, p.Self), p.Change); err != nil && !kube.IsNotFound(err) {
		return fmt.Errorf("cannot mark node %s: %w", p.Self.Node, err)
	}
	return nil
}

// dnsNodes counts the nodes that stay, and whose taints CoreDNS tolerates.
func dnsNodes(l ledger.Ledger) (n int) {
	controlPlane := catalog.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: "NoSchedule"}
	repels := func(t catalog.Taint) bool {
		return t.Effect != "PreferNoSchedule" && t.Key != "CriticalAddonsOnly" && t != controlPlane
	}
	for _, g := range l.Nodes() {
		if app := g.Unit.App(); g.Alive() && l.Spec.Controlled(app) && !slices.ContainsFunc(l.Spec.Pool(app).Taints, repels) {
			n++
		}
	}
	return n
}

// renderAddons needs m.applying. The objects are shared, and must not be changed.
func (m *master) renderAddons(l ledger.Ledger, a ledger.Addons) ([]kube.Object, error) {
	values := addonValues(a.Spec(), host.InContainer(), dnsNodes(l) < 2)
	for _, r := range m.addons {
		if r.payload == a.Payload && reflect.DeepEqual(r.values, values) {
			return slices.Clone(r.objects), nil
		}
	}
	pl, err := node.Payload(a.Payload)
	if err != nil {
		return nil, err
	}
	objects, err := templates.Render(pl, values)
	if err == nil {
		// That is enough for the good, the tried and the planned.
		m.addons = append(m.addons[max(0, len(m.addons)-2):], rendered{pl.ID, values, objects})
	}
	return slices.Clone(objects), err
}

// applyAddons keeps them as the rollout has them, which may be short of the spec.
func (m *master) applyAddons(ctx context.Context, p *phase.Pass) error {
	if !m.leads(p) {
		return nil
	}
	m.applying.Lock()
	defer m.applying.Unlock()
	l := m.Store.Ledger()
	// The leader's duty applies a trial, and tells of its faults.
	if l.Rollout.Trial != nil {
		return nil
	}
	objects, err := m.renderAddons(l, l.Rollout.Addons)
	if err != nil {
		return err
	}
	return m.secrets.Keep(ctx, p, objects)
}

// appliedAddons serves an addonCheck.
func (m *master) appliedAddons(p *phase.Pass) ([]kube.Object, kube.Workloads, error) {
	keys, err := m.secrets.Require()
	if err != nil || !m.leads(p) {
		return nil, kube.Workloads{}, err
	}
	m.applying.Lock()
	defer m.applying.Unlock()
	l := m.Store.Ledger()
	objects, err := m.renderAddons(l, l.Rollout.Applied())
	if err != nil && l.Rollout.Trial != nil {
		// The trial tells of add-ons that do not render.
		objects, err = m.renderAddons(l, l.Rollout.Addons)
	}
	return objects, kube.Workloads{Client: keys.Kube}, err
}

// addonValues reads what the add-ons need from a spec's master application.
func addonValues(s spec.Spec, sharedKernel, oneNode bool) templates.Values {
	c := s.Cluster()
	return templates.Values{
		DNSAddress: c.DNSAddress(), DNSDomain: c.DNSDomain, PodRange: c.PodRange,
		APIServer: "https://" + kubeadm.ProxyAddress(), SharedKernel: sharedKernel, OneNode: oneNode,
		Metrics: s.Metrics(), HostNft: s.HostNft(), Options: s.Addons(),
	}
}
