// Package addons applies, tries and takes back the add-ons.
//
// Due and Judge decide the trials, and do no I/O. Trials carries them out.
package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/network"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/payload"
	"coven/shared/render"
	"coven/templates"
)

// Set renders the add-ons, and keeps them in the cluster as the rollout has them.
type Set struct {
	Unit    *agent.Unit
	Secrets *secrets.Holder
	// Leads reports whether a pass does the leader's part.
	Leads func(*phase.Pass) bool

	// applying is held while the add-ons are applied, so that older ones never overwrite newer ones.
	applying sync.Mutex
	mu       sync.Mutex
	cache    []rendered
}

// rendered caches the add-ons of one set of payloads and values.
type rendered struct {
	// payloads has the ID of each add-on's payload.
	payloads map[string]string
	values   render.Values
	addons   []render.Addon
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

// render returns each add-on in a state. The result is shared, and must not be changed.
func (s *Set) render(l ledger.Ledger, state ledger.Addons) ([]render.Addon, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := state.Spec().Cluster()
	r := rendered{payloads: map[string]string{}, values: render.Values{
		DNSAddress: c.DNSAddress(), DNSAddress6: c.DNSAddress6(), DNSDomain: c.DNSDomain, PodRanges: c.PodRanges, APIServer: "https://" + kubeadm.ProxyAddress(),
		SharedKernel: host.InContainer(), OneNode: dnsNodes(l) < 2, Options: l.AddonOptions(state),
	}}
	if keys, err := s.Secrets.Keys(); err == nil {
		r.values.CA = keys.Authority().Kubernetes.PEM
	}
	if c.Backend != catalog.NoBackend {
		r.values.PodBridge = network.BridgeName
	}
	for _, a := range templates.Addons {
		r.payloads[a.Name] = state.PayloadOf(a.Name)
	}
	for _, cached := range s.cache {
		if maps.Equal(cached.payloads, r.payloads) && reflect.DeepEqual(cached.values, r.values) {
			return cached.addons, nil
		}
	}
	var err error
	payloads := map[string]*payload.Payload{}
	for name, id := range r.payloads {
		if payloads[name], err = node.OpenPayload(id); err != nil {
			return nil, err
		}
	}
	if r.addons, err = render.Addons(func(name string) *payload.Payload { return payloads[name] }, r.values); err == nil {
		// The cache holds three renderings: the last good one, the one on trial, and the one being planned.
		s.cache = append(s.cache[max(0, len(s.cache)-2):], r)
	}
	return r.addons, err
}

// Render returns the objects of all the add-ons in a state. They are shared, and must not be changed.
func (s *Set) Render(l ledger.Ledger, state ledger.Addons) ([]kube.Object, error) {
	addons, err := s.render(l, state)
	return render.Objects(addons), err
}

// Apply is the phase that keeps the add-ons in place that every cluster has.
func (s *Set) Apply(ctx context.Context, p *phase.Pass) error {
	if !s.Leads(p) {
		return nil
	}
	return s.withGood(func(addons []render.Addon) error {
		return s.Secrets.Keep(ctx, p, render.Objects(slices.DeleteFunc(slices.Clone(addons), render.Addon.IsOptional)))
	})
}

// withGood has apply put the last good add-ons in place. They may be older than the spec.
// During a trial it does nothing: the leader's duty applies that, and reports its faults.
func (s *Set) withGood(apply func([]render.Addon) error) error {
	s.applying.Lock()
	defer s.applying.Unlock()
	l := s.Unit.Replica.Ledger()
	if l.Rollout.Trial != nil {
		return nil
	}
	addons, err := s.render(l, l.Rollout.Addons)
	if err != nil {
		return err
	}
	return apply(addons)
}

// applied returns the add-ons as they are to be now, or nothing on a master that does not lead.
func (s *Set) applied(p *phase.Pass) ([]render.Addon, kube.Workloads, error) {
	keys, err := s.Secrets.Require()
	if err != nil || !s.Leads(p) {
		return nil, kube.Workloads{}, err
	}
	l := s.Unit.Replica.Ledger()
	addons, err := s.render(l, l.Rollout.Applied())
	if err != nil && l.Rollout.Trial != nil {
		// The trial reports add-ons that do not render.
		addons, err = s.render(l, l.Rollout.Addons)
	}
	return addons, keys.Kube.Workloads, err
}

// Plan tells how the add-ons would change.
func (s *Set) Plan(now, next ledger.Ledger) (changes []api.Addon, err error) {
	before, beforeErr := s.Render(now, now.Rollout.Applied())
	addons, afterErr := s.render(next, ledger.AddonsOf(next.Spec))
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return nil, err
	}
	after, gainsIPv6 := render.Objects(addons), givesPodsIPv6(next.Spec.Cluster()) && !now.Spec.Cluster().DualStack()
	for _, o := range after {
		if reconfigured(before, after, o) || gainsIPv6 && o == dnsDeployment(addons) {
			changes = append(changes, api.Addon{Verb: "apply", Object: kube.Describe(o), Restarts: true})
		} else if change := changeOf(before, o); change != nil {
			changes = append(changes, *change)
		}
	}
	for _, o := range without(before, after) {
		changes = append(changes, api.Addon{Verb: "delete", Object: kube.Describe(o)})
	}
	return changes, nil
}

// Check refuses a spec whose add-ons do not render, or that turns on one which the payload lacks.
func (s *Set) Check(old, next ledger.Ledger) error {
	a := ledger.AddonsOf(next.Spec)
	if a.Equal(ledger.AddonsOf(old.Spec)) {
		return nil
	}
	// A state that no longer renders must not stand in the way of a new one.
	before, _ := s.render(old, ledger.AddonsOf(old.Spec))
	addons, err := s.render(next, a)
	for i, addon := range addons {
		ran, waited := before != nil && len(before[i].Rendered) > 0, before != nil && before[i].Lacking != nil
		// Juju turns on a new default by itself, and the add-on then waits for the next payload.
		byJuju := next.Juju && addon.Switch != nil && addon.Switch.Default
		if ran || !waited && !byJuju {
			err = cmp.Or(err, addon.Lacking)
		}
	}
	if err != nil {
		return api.Refuse(fmt.Errorf("the options of %s do not fit payload %.12s: %w", catalog.Master, a.Payload, err))
	}
	return nil
}

// reconfigured reports whether a Deployment that was there before mounts a ConfigMap that differs.
func reconfigured(before, after []kube.Object, o kube.Object) bool {
	i := indexOf(before, o)
	return i >= 0 && kube.ConfigDigest(before[i], before) != kube.ConfigDigest(o, after)
}

func indexOf(objects []kube.Object, o kube.Object) int {
	return slices.IndexFunc(objects, func(other kube.Object) bool { return kube.Describe(other) == kube.Describe(o) })
}

func without(objects, others []kube.Object) []kube.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o kube.Object) bool { return indexOf(others, o) >= 0 })
}

// changeOf tells how an object differs from what was there before; nil if it does not.
func changeOf(before []kube.Object, o kube.Object) *api.Addon {
	i := indexOf(before, o)
	switch {
	case i < 0:
		return &api.Addon{Verb: "create", Object: kube.Describe(o)}
	case reflect.DeepEqual(before[i], o):
		return nil
	}
	return &api.Addon{Verb: "apply", Object: kube.Describe(o), Restarts: !reflect.DeepEqual(kube.PodTemplate(before[i]), kube.PodTemplate(o))}
}
