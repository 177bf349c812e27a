package enforcer

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"coven/shared/netpol"
)

// known is what the enforcer has learned from the API and from the runtime, and how far the kernel has followed.
type known struct {
	mu sync.Mutex
	// changed is closed and replaced at each update.
	changed chan struct{}

	pods       objects[*netpol.Pod]
	namespaces objects[labels.Set]
	policies   objects[*netpol.Policy]
	attached   attachments
	// adopted is set once attached also has the sandboxes that are older than the plugin.
	adopted bool
	// revision counts the changes to all of those, and loaded is the last one that the kernel has.
	revision, loaded int
	outcome          outcome
}

// outcome is what came of the last try to load the rules.
type outcome struct {
	err error
	// faulty are the policies that count only in part, or only to close their pods.
	faulty []*netpol.Policy
	// other is the pod that enforces instead.
	other string
}

// update calls f with the lock held, and wakes all who wait.
func (k *known) update(f func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	f()
	close(k.changed)
	k.changed = make(chan struct{})
}

// wake has all who wait look again.
func (k *known) wake() { k.update(func() {}) }

// await calls done with the lock held, until it returns true. It reports false if ctx ends first.
func (k *known) await(ctx context.Context, done func() bool) bool {
	for {
		k.mu.Lock()
		isDone, changed := done(), k.changed
		k.mu.Unlock()
		if isDone {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-changed:
		}
	}
}

// read calls f with the lock held.
func (k *known) read(f func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	f()
}

// The methods below need the lock.

// listed reports whether all three kinds have been read once. Until then, the rules in the kernel stay as they are.
func (k *known) listed() bool {
	return k.pods.items != nil && k.namespaces.items != nil && k.policies.items != nil
}

// pod returns the pod that a sandbox on a node belongs to, or nil. Some runtimes pass no UID.
func (k *known) pod(n netpol.Node, s Sandbox) *netpol.Pod {
	if pod := k.pods.items[types.NamespacedName{Namespace: s.Namespace, Name: s.Name}]; pod != nil && (pod.UID == s.UID || s.UID == "" && pod.Node == n.Name) {
		return pod
	}
	return nil
}

// cluster returns a copy that later updates leave alone.
func (k *known) cluster(n netpol.Node) netpol.Cluster {
	holders := map[netip.Addr]netpol.Endpoint{}
	for address, a := range k.attached {
		// A pod that was deleted by force keeps its rules for as long as it runs.
		if pod := k.pod(n, a.Sandbox); pod != nil {
			a.pod = pod
		} else if a.pod == nil && (a.isOutsideKubernetes() || a.isStatic()) {
			a.pod = &netpol.Pod{Namespace: a.Namespace, Name: a.Name}
		}
		holders[address] = netpol.Endpoint{Address: address, Pod: a.pod, Link: a.Link}
	}
	c := netpol.Cluster{
		Endpoints:  netpol.Endpoints(n, slices.Collect(maps.Values(k.pods.items)), holders),
		Namespaces: make(map[string]labels.Set, len(k.namespaces.items)),
		Policies:   slices.Collect(maps.Values(k.policies.items)),
	}
	for name, set := range k.namespaces.items {
		c.Namespaces[name.Name] = set
	}
	return c
}

// otherEnforcer names a pod that enforces policies on the node, if there is one.
func (k *known) otherEnforcer(n netpol.Node) (name string) {
	for _, pod := range k.pods.items {
		if pod.OtherEnforcer && pod.Node == n.Name {
			name = max(name, pod.String())
		}
	}
	return name
}
