package master

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"sigs.k8s.io/yaml"

	"coven/master-agent/internal/kube"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/templates"
)

// apiTimeout bounds a phase's calls, so that a silent API delays no repair for long.
const apiTimeout = 8 * time.Second

// rendered caches the add-ons of one payload and one set of values.
type rendered struct {
	payload string
	values  templates.Values
	objects []kube.Object
}

// keep has the leader hold objects in place.
func (m *master) keep(ctx context.Context, p *phase.Pass, objects []kube.Object) error {
	held, err := m.need()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	return held.keeper.Keep(ctx, objects, p.Change)
}

func (m *master) uploadConfig(ctx context.Context, p *phase.Pass) error {
	if !m.leads(p) {
		if leader, ok := p.View.Leader(); !ok || leader.Unit == m.Name {
			return phase.Waiting("waiting for the masters to elect a leader")
		}
		return nil
	}
	pl, err := node.Payload(p.Setup.ControlPlane)
	if err != nil {
		return err
	}
	plane, err := m.controlPlane(ctx, p, pl.Manifest)
	if err != nil {
		return err
	}
	text, err := yaml.Marshal(plane.config.Cluster)
	if err != nil {
		return fmt.Errorf("cannot encode kubeadm's configuration: %w", err)
	}
	stored, err := kube.KubeadmConfig(text)
	if err != nil {
		return err
	}
	m.access.Lock()
	defer m.access.Unlock()
	access, err := kube.Access(m.Store.Ledger())
	if err != nil {
		return err
	}
	return m.keep(ctx, p, append(access, stored...))
}

func (held *powers) marks(l ledger.Ledger, g ledger.Grant) kube.Marks {
	return kube.Marks{Pool: l.Spec.Pool(g.Unit.App()), Subnet: g.Subnet, Unrelated: !l.Spec.Controlled(g.Unit.App()), Secret: held.ModelSeed}
}

func (m *master) markControlPlane(ctx context.Context, p *phase.Pass) error {
	held, err := m.need()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	// The node-ready phase waits for a Node that is missing.
	if err := held.kube.Mark(ctx, p.Self.Node, held.marks(p.View.Ledger, p.Self), p.Change); err != nil && !kube.IsNotFound(err) {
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
	return m.keep(ctx, p, objects)
}

// appliedAddons serves an addonCheck.
func (m *master) appliedAddons(p *phase.Pass) ([]kube.Object, kube.Workloads, error) {
	held, err := m.need()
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
	return objects, kube.Workloads{Client: held.kube}, err
}
