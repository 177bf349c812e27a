// Package addons applies, tries and takes back the add-ons, and applies the operator's extra manifests.
package addons

import (
	"context"
	"errors"
	"fmt"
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
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/spec"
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

// rendered caches the add-ons of one payload and one set of values.
type rendered struct {
	payload string
	values  templates.Values
	objects []kube.Object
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

// addonValues reads what the add-ons need from a spec's master application.
func addonValues(s spec.Spec, sharedKernel, oneNode bool) templates.Values {
	c := s.Cluster()
	return templates.Values{
		DNSAddress: c.DNSAddress(), DNSDomain: c.DNSDomain, PodRange: c.PodRange,
		APIServer: "https://" + kubeadm.ProxyAddress(), SharedKernel: sharedKernel, OneNode: oneNode,
		Metrics: s.Metrics(), HostNft: s.HostNft(), Options: s.Addons(),
	}
}

// Render returns the objects of the add-ons. They are shared, and must not be changed.
func (s *Set) Render(l ledger.Ledger, a ledger.Addons) ([]kube.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := addonValues(a.Spec(), host.InContainer(), dnsNodes(l) < 2)
	for _, r := range s.cache {
		if r.payload == a.Payload && reflect.DeepEqual(r.values, values) {
			return slices.Clone(r.objects), nil
		}
	}
	pl, err := node.OpenPayload(a.Payload)
	if err != nil {
		return nil, err
	}
	objects, err := templates.Render(pl, values)
	if err == nil {
		// The cache holds three renderings: the last good one, the one on trial, and the one being planned.
		s.cache = append(s.cache[max(0, len(s.cache)-2):], rendered{pl.ID, values, objects})
	}
	return slices.Clone(objects), err
}

// Apply is the phase that keeps the last good add-ons in place. They may be older than the spec.
func (s *Set) Apply(ctx context.Context, p *phase.Pass) error {
	if !s.Leads(p) {
		return nil
	}
	s.applying.Lock()
	defer s.applying.Unlock()
	l := s.Unit.Replica.Ledger()
	// The leader's duty applies a trial, and tells of its faults.
	if l.Rollout.Trial != nil {
		return nil
	}
	objects, err := s.Render(l, l.Rollout.Addons)
	if err != nil {
		return err
	}
	return s.Secrets.Keep(ctx, p, objects)
}

// applied returns the add-ons as they are to be now, or nothing on a master that does not lead.
func (s *Set) applied(p *phase.Pass) ([]kube.Object, kube.Workloads, error) {
	keys, err := s.Secrets.Require()
	if err != nil || !s.Leads(p) {
		return nil, kube.Workloads{}, err
	}
	l := s.Unit.Replica.Ledger()
	objects, err := s.Render(l, l.Rollout.Applied())
	if err != nil && l.Rollout.Trial != nil {
		// The trial tells of add-ons that do not render.
		objects, err = s.Render(l, l.Rollout.Addons)
	}
	return objects, keys.Kube.Workloads, err
}

// Plan tells how the add-ons would change.
func (s *Set) Plan(now, next ledger.Ledger) (changes []api.Addon, err error) {
	before, beforeErr := s.Render(now, now.Rollout.Applied())
	after, afterErr := s.Render(next, ledger.AddonsOf(next.Spec))
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return nil, err
	}
	for _, o := range after {
		if reconfigured(before, after, o) {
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

// Check refuses a spec whose add-ons do not render.
func (s *Set) Check(old, next ledger.Ledger) error {
	a := ledger.AddonsOf(next.Spec)
	if a.Equal(ledger.AddonsOf(old.Spec)) {
		return nil
	}
	if _, err := s.Render(next, a); err != nil {
		return api.Refuse(fmt.Errorf("the options of %s do not fit payload %.12s: %w", catalog.Master, a.Payload, err))
	}
	return nil
}
