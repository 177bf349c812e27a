package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/node/apiproxy"
	"coven/shared/node/kubeadm"
	"coven/shared/node/rollout"
	"coven/shared/pki"
	"coven/shared/relation"
)

const (
	readyRecheck   = 10 * time.Second
	apiTimeout     = 2 * time.Second
	runtimeTimeout = 5 * time.Second

	codeRuntimeDown    health.Code = "runtime-down"
	codeKubeletDown    health.Code = "kubelet-down"
	codeAPIUnreachable health.Code = "api-unreachable"
	codeNotReady       health.Code = "node-not-ready"
	codePressure       health.Code = "node-under-pressure"
)

// apiClient reads the API through the node's proxy. One GET is all that a
// worker needs, so it does without client-go and the memory that takes.
type apiClient struct {
	credential pki.Credential
	http       *http.Client
}

func (c *apiClient) as(credential pki.Credential) (*http.Client, error) {
	if c.http == nil || credential != c.credential {
		config, err := credential.TLS()
		if err != nil {
			return nil, err
		}
		*c = apiClient{credential, &http.Client{Timeout: apiTimeout, Transport: &http.Transport{TLSClientConfig: config, IdleConnTimeout: time.Minute}}}
	}
	return c.http, nil
}

type nodeObject struct {
	Metadata struct{ Labels map[string]string }
	Spec     struct {
		Unschedulable bool
		Taints        []catalog.Taint
	}
	Status struct {
		Conditions []struct{ Type, Status, Message string }
	}
}

// get reads an object as the kubelet. One that is missing is errUnregistered.
func get[T any](ctx context.Context, n *Node, path string) (object T, err error) {
	client, err := n.api.as(n.Credentials.Get(api.KubeletClient))
	if err != nil {
		return object, phase.Waiting("waiting for the kubelet's credentials: %v", err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+kubeadm.ProxyAddress()+path, nil)
	if err != nil {
		return object, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return object, errUnanswered
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		body, err := io.ReadAll(resp.Body)
		if err != nil {
			return object, errUnanswered
		}
		return object, json.Unmarshal(body, &object)
	case http.StatusNotFound:
		return object, errUnregistered
	}
	return object, health.Waiting(codeAPIUnreachable, "waiting for the Kubernetes API: it answers %s", resp.Status)
}

// checkHeard waits for the API to hear from the kubelet that runs now. Until
// then the Node shows the word of the one before. Both times are this machine's.
func (n *Node) checkHeard(ctx context.Context, name string) error {
	lease, err := get[struct{ Spec struct{ RenewTime time.Time } }](ctx, n, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"+name)
	if errors.Is(err, errUnregistered) {
		// A new node has no earlier word to mistake, and its first Lease may take ten seconds.
		return nil
	}
	// A start in the future means that the clock was set back, and then the two times say nothing.
	if started := host.Started(kubeletUnit); err == nil && lease.Spec.RenewTime.Before(started) && started.Before(time.Now()) {
		return health.Waiting(codeKubeletDown, "waiting for the kubelet to reach the API")
	}
	return err
}

var (
	errUnanswered   = health.Waiting(codeAPIUnreachable, "waiting for the Kubernetes API: no master answers")
	errUnregistered = health.Waiting(codeUnregistered, "waiting for the kubelet to register its node")
)

// CheckAPI is the phase that holds back a kubelet's first start until an API
// server has started. The proxy keeps the kubelet waiting for the last seconds; one
// that starts much sooner backs off, and joins later.
func (n *Node) CheckAPI() phase.Phase {
	return phase.Phase{
		Name: "check-api", Summary: "Wait for an API server before the kubelet's first start",
		Run: func(ctx context.Context, p *phase.Pass) error {
			if n.hasRun() || slices.ContainsFunc(p.View.APIServers(), func(server netip.AddrPort) bool { return apiproxy.Listens(ctx, server) }) {
				return nil
			}
			return phase.Waiting("waiting for the Kubernetes API on %v", p.View.APIServers())
		},
	}
}

// Ready is the phase that waits for Kubernetes' own word on the node.
func (n *Node) Ready() phase.Phase {
	var registering registration
	var seen nodeState
	return phase.Phase{
		Name: "node-ready", Summary: "Wait for the node to be Ready",
		Run: func(ctx context.Context, p *phase.Pass) error {
			if err := agent.Related(p); err != nil {
				return err
			}
			// Whatever unsettled the unit may have unsettled its node.
			settled := p.Record.Status.State == relation.Active || p.Record.Status.Phase == rollout.Phase && !p.Trial
			if !settled || p.Effects.Changes > 0 || n.touched.Swap(false) {
				n.readiness = recheck{}
			}
			err := n.readiness.every(readyRecheck, fmt.Sprint(p.View.Spec.Revision), func() (err error) {
				seen, err = n.checkNode(ctx, p, &registering)
				return err
			})
			// This stops no rollout, since a change may be the cure.
			if p.PrependMessage(seen.message); seen.pressure != "" {
				p.Report(health.Blocked(codePressure, "the kubelet evicts pods and refuses new ones: %s", seen.pressure).WithFix("free some, or give the machine more").Healing())
			}
			return err
		},
	}
}

// nodeState is what a Node that is in order says of itself.
type nodeState struct {
	message string
	// pressure is the kubelet's word on a resource that runs out, if one does.
	pressure string
}

func (n *Node) checkNode(ctx context.Context, p *phase.Pass, registering *registration) (seen nodeState, err error) {
	// A runtime that hangs is active to systemd, and the kubelet takes half a minute to miss it.
	asking, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	if _, err := n.CRI().Name(asking); err != nil {
		return seen, health.Waiting(codeRuntimeDown, "the container runtime does not answer: %v", err)
	}
	// For a while after a reboot, the API still has the last boot's word.
	if err := Healthy(ctx, http.DefaultClient, kubeletHealth); errors.Is(err, syscall.ECONNREFUSED) {
		return seen, health.Waiting(codeKubeletDown, "waiting for the kubelet to start")
	} else if err != nil {
		return seen, health.Waiting(codeKubeletDown, "waiting for the kubelet: %v", err)
	}
	node, err := get[nodeObject](ctx, n, "/api/v1/nodes/"+p.Self.Node)
	if errors.Is(err, errUnregistered) {
		if p.Record.Applied.Revision > 0 && p.Self.Alive() && time.Since(registering.restarted) > time.Minute {
			// A kubelet registers only as it starts.
			registering.restarted = time.Now()
			if err := p.Change("restart "+kubeletUnit+", since its Node was deleted", func() error { return n.Services.Systemd.Restart(ctx, kubeletUnit) }); err != nil {
				return seen, err
			}
		}
		return seen, registering.explain(ctx)
	}
	if registering.missing = (time.Time{}); err == nil {
		err = n.checkHeard(ctx, p.Self.Node)
	}
	if err != nil {
		return seen, err
	}
	n.uninitialized = slices.ContainsFunc(node.Spec.Taints, func(t catalog.Taint) bool { return t.Key == uninitializedTaint })
	for key, value := range p.View.Spec.Pool(p.Self.Unit.App()).Labels {
		if have, ok := node.Metadata.Labels[key]; !ok || have != value {
			return seen, phase.Waiting("waiting for the leading master to label node %s", p.Self.Node)
		}
	}
	cause := "the kubelet has not reported"
	for _, c := range node.Status.Conditions {
		switch {
		case strings.HasSuffix(c.Type, "Pressure") && c.Status == "True":
			seen.pressure = c.Message
		case c.Type != "Ready":
		case c.Status == "True" && node.Spec.Unschedulable:
			seen.message = "Paused: the node takes no new pods"
		case c.Status == "True":
			seen.message = "Ready"
		case p.Cluster.Backend == catalog.NoBackend && strings.Contains(c.Message, "NetworkPluginNotReady"):
			seen.message = "Joined; install a pod network, since " + catalog.OptCNIBackend + " is none"
		default:
			cause = c.Message
		}
	}
	if seen.message != "" {
		return seen, nil
	}
	return seen, health.Waiting(codeNotReady, "node %s is not Ready: %s", p.Self.Node, cause)
}
