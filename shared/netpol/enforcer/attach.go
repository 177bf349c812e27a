package enforcer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"coven/shared/host"
	"coven/shared/netpol"
)

const (
	// catchUpTimeout bounds the read of a namespace's policies, and the wait for the watch to reach them.
	catchUpTimeout = 10 * time.Second
	// mirrorTimeout is how long a static pod waits for its mirror pod, which the kubelet makes before the sandbox.
	mirrorTimeout = 15 * time.Second
)

// Sandbox is a pod's network namespace, as the runtime describes it to a CNI plugin.
type Sandbox struct {
	ID        string    `json:"id,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
	UID       types.UID `json:"uid,omitempty"`
}

// isOutsideKubernetes reports whether the sandbox is that of another program which uses the same network. No policy selects it.
func (s Sandbox) isOutsideKubernetes() bool { return s.ID != "" && s.Name == "" }

// isStatic reports whether the pod comes from a file on the node. The kubelet gives those a UID without dashes.
// The API may refuse its mirror pod, and then only the policies for a whole namespace select it.
func (s Sandbox) isStatic() bool { return s.UID != "" && !strings.Contains(string(s.UID), "-") }

// attachment is the holder of one of the node's addresses. It is zero for an address that was given back.
type attachment struct {
	Sandbox
	Link string `json:"link,omitempty"`
	// pod is how the pod was last seen in the API.
	pod *netpol.Pod
}

type attachments map[netip.Addr]*attachment

func (a attachments) add(r attachRequest, pod *netpol.Pod) {
	for _, address := range r.Addresses {
		a[address] = &attachment{r.Sandbox, r.Link, pod}
	}
}

// attachRequest says that a sandbox has got addresses.
type attachRequest struct {
	Sandbox   Sandbox      `json:"sandbox"`
	Addresses []netip.Addr `json:"addresses"`
	// Link is the node's end of the sandbox's veth pair.
	Link string `json:"link"`
}

// gate holds each new pod until its rules are in the kernel.
type gate struct {
	node  netpol.Node
	known *known
	// path is the file in which the attachments outlive the process.
	path string
	// newestPolicy returns the resource version of the last change to a namespace's policies, or "" if it has none.
	newestPolicy func(ctx context.Context, namespace string) (string, error)
}

func (g gate) attach(ctx context.Context, r attachRequest) error {
	for _, address := range r.Addresses {
		if !g.node.Has(address) {
			return fmt.Errorf("address %s is not in the node's subnets %v", address, g.node.Subnets)
		}
	}
	var pod *netpol.Pod
	if !r.Sandbox.isOutsideKubernetes() {
		var err error
		if pod, err = g.awaitPod(ctx, r.Sandbox); err != nil {
			return err
		}
	}
	return g.record(ctx, func(a attachments) { a.add(r, pod) })
}

// detach closes a sandbox's addresses. Its pod's status goes on showing them for a while.
func (g gate) detach(ctx context.Context, s Sandbox) error {
	return g.record(ctx, func(a attachments) {
		for address, holder := range a {
			if holder.ID == s.ID {
				a[address] = &attachment{}
			}
		}
	})
}

// awaitPod returns once the pod is known, with its namespace and every policy that was there before it.
// It returns no pod for a static one that has no mirror.
func (g gate) awaitPod(ctx context.Context, s Sandbox) (pod *netpol.Pod, err error) {
	k, patient := g.known, ctx
	if s.isStatic() {
		var cancel context.CancelFunc
		patient, cancel = context.WithTimeout(ctx, mirrorTimeout)
		defer cancel()
	}
	arrived := func() bool {
		_, hasNamespace := k.namespaces.items[types.NamespacedName{Name: s.Namespace}]
		pod = k.pod(g.node, s)
		return pod != nil && hasNamespace && k.listed()
	}
	if !k.await(patient, arrived) {
		if k.read(func() { err = k.watchError() }); err != nil || !s.isStatic() {
			return nil, cmp.Or(err, fmt.Errorf("the API does not show pod %s/%s", s.Namespace, s.Name))
		}
	}
	// A pod that had an address before is not new. It may get another address while the API is down, under the policies that are known.
	if err := g.catchUp(ctx, s.Namespace); err != nil && (pod == nil || len(pod.Addresses) == 0) {
		return nil, fmt.Errorf("cannot read the NetworkPolicies of namespace %s: %w", s.Namespace, err)
	}
	return pod, nil
}

// catchUp is needed because the watches are not in step: a pod may arrive before a policy that was made first.
func (g gate) catchUp(ctx context.Context, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	newest, err := g.newestPolicy(ctx, namespace)
	if err == nil && !g.known.await(ctx, func() bool { return !isNewer(newest, g.known.policies.version) }) {
		return errors.New("the watch is behind")
	}
	return err
}

// record returns once the kernel has followed an edit of the attachments.
func (g gate) record(ctx context.Context, edit func(attachments)) (err error) {
	k, revision := g.known, 0
	k.update(func() {
		edit(k.attached)
		k.revision++
		revision, err = k.revision, host.Save(g.path, k.attached)
	})
	if err == nil && !k.await(ctx, func() bool { return k.loaded >= revision }) {
		k.read(func() {
			err = fmt.Errorf("cannot load the rules: %w", cmp.Or(k.outcome.err, k.watchError(), ctx.Err()))
		})
	}
	return err
}

func (c clients) newestPolicy(ctx context.Context, namespace string) (newest string, err error) {
	var list networkingv1.NetworkPolicyList
	err = c.networking.Get().Namespace(namespace).Resource(policiesResource).Do(ctx).Into(&list)
	for _, p := range list.Items {
		if isNewer(p.ResourceVersion, newest) {
			newest = p.ResourceVersion
		}
	}
	return newest, err
}

// isNewer compares resource versions. The empty one is the oldest.
func isNewer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return order > 0 || err != nil && a != ""
}
