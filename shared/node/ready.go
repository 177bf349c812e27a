package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/node/rollout"
	"coven/shared/relation"
)

const (
	readyRecheck = 10 * time.Second
	apiTimeout   = 2 * time.Second

	codeKubeletDown    health.Code = "kubelet-down"
	codeAPIUnreachable health.Code = "api-unreachable"
	codeNotReady       health.Code = "node-not-ready"
	codePressure       health.Code = "node-under-pressure"
)

// Readiness checks that the node is Ready, and restarts a kubelet whose Node was deleted.
type Readiness struct {
	Systemd agent.Systemd

	api          apiClient
	registration registration
	checked      recheck
	seen         nodeState
	invalid      atomic.Bool
}

// Invalidate makes the next pass check the node again. It may be called without the unit's lock.
func (r *Readiness) Invalidate() { r.invalid.Store(true) }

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

// checkLease waits until the running kubelet has renewed its Lease. Until then the Node
// shows what the previous kubelet reported. Both times that it compares are from this machine's clock.
func (r *Readiness) checkLease(ctx context.Context, name string) error {
	lease, err := get[struct{ Spec struct{ RenewTime time.Time } }](ctx, &r.api, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"+name)
	if errors.Is(err, errUnregistered) {
		// A new node has no stale status, and its first Lease may take ten seconds.
		return nil
	}
	// A start in the future means that the clock was set back, and then the two times say nothing.
	if started := host.Started(kubeletUnit); err == nil && lease.Spec.RenewTime.Before(started) && started.Before(time.Now()) {
		return health.Waiting(codeKubeletDown, "waiting for the kubelet to reach the API")
	}
	return err
}

// Phase waits until Kubernetes reports the node as Ready.
func (r *Readiness) Phase() phase.Phase {
	return phase.Phase{
		Name: "node-ready", Summary: "Wait for the node to be Ready",
		Run: func(ctx context.Context, p *phase.Pass) error {
			if err := agent.Related(p); err != nil {
				return err
			}
			// After any fault or change on the unit, the last check of the node may be out of date.
			settled := p.Record.Status.State == relation.Active || p.Record.Status.Phase == rollout.Phase && !p.Trial
			if !settled || p.Effects.Changes > 0 || r.invalid.Swap(false) {
				r.checked = recheck{}
			}
			err := r.checked.every(readyRecheck, fmt.Sprint(p.View.Spec.Revision), func() (err error) {
				r.seen, err = r.checkNode(ctx, p)
				return err
			})
			p.Results.AwaitsCloud = r.seen.awaitsCloud
			// Pressure stops no rollout, since a change may be the cure.
			if p.PrependMessage(r.seen.message); r.seen.pressure != "" {
				p.Report(health.Blocked(codePressure, "the kubelet evicts pods and refuses new ones: %s", r.seen.pressure).WithFix("free some, or give the machine more").Healing())
			}
			return err
		},
	}
}

// nodeState is what the Node object shows.
type nodeState struct {
	message string
	// pressure is the kubelet's message about a resource that is running out, if one is.
	pressure string
	// awaitsCloud is set while the Node has the taint that a cloud controller removes.
	awaitsCloud bool
}

func (r *Readiness) checkNode(ctx context.Context, p *phase.Pass) (seen nodeState, err error) {
	// A check that fails before it has read the Node keeps what was known of the taint.
	seen.awaitsCloud = r.seen.awaitsCloud
	// A runtime that hangs is active to systemd, and the kubelet takes half a minute to miss it.
	if err := runtimeOf(p).checkAnswers(ctx); err != nil {
		return seen, err
	}
	// For a while after a reboot, the API still has the status from the last boot.
	if err := Healthy(ctx, http.DefaultClient, kubeletHealth); errors.Is(err, syscall.ECONNREFUSED) {
		return seen, health.Waiting(codeKubeletDown, "waiting for the kubelet to start")
	} else if err != nil {
		return seen, health.Waiting(codeKubeletDown, "waiting for the kubelet: %v", err)
	}
	node, err := get[nodeObject](ctx, &r.api, "/api/v1/nodes/"+p.Self.Node)
	if errors.Is(err, errUnregistered) {
		if p.Record.Applied.Revision > 0 && p.Self.Alive() && time.Since(r.registration.restarted) > time.Minute {
			// A kubelet registers only as it starts.
			r.registration.restarted = time.Now()
			if err := p.Change("restart "+kubeletUnit+", since its Node was deleted", func() error { return r.Systemd.Restart(ctx, kubeletUnit) }); err != nil {
				return seen, err
			}
		}
		return seen, r.registration.explain(ctx)
	}
	if r.registration.missing = (time.Time{}); err == nil {
		err = r.checkLease(ctx, p.Self.Node)
	}
	if err != nil {
		return seen, err
	}
	seen.awaitsCloud = slices.ContainsFunc(node.Spec.Taints, func(t catalog.Taint) bool { return t.Key == uninitializedTaint })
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

const (
	codeUnregistered health.Code = "node-unregistered"
	// registerGracePeriod is how long a missing Node counts as part of a normal start.
	registerGracePeriod = 20 * time.Second
)

// registration follows a kubelet that has no Node.
type registration struct {
	// missing is when the Node was first seen to be missing, and restarted when the kubelet was last restarted for it.
	missing, restarted time.Time
}

// explain returns a waiting status during the grace period, and then the reason from the kubelet's log.
func (r *registration) explain(ctx context.Context) error {
	if r.missing.IsZero() {
		r.missing = time.Now()
	}
	if time.Since(r.missing) < registerGracePeriod {
		return errUnregistered
	}
	// A journal that cannot be read only leaves the reason out.
	log, _ := host.Output(host.Command(ctx, "journalctl", "--boot", "--lines=500", "--output=cat", "_SYSTEMD_UNIT="+kubeletUnit))
	if reason := refusalIn(log); reason != "" {
		return health.Failed(codeUnregistered, "the kubelet cannot register its node: %s", reason)
	}
	return errUnregistered
}

var refusal = regexp.MustCompile(`"Unable to register node with API server[^"]*" err=("(?:[^"\\]|\\.)*")`)

// refusalIn finds the newest reason in the kubelet's log; "" if there is none.
func refusalIn(log string) (reason string) {
	for _, match := range refusal.FindAllStringSubmatch(log, -1) {
		reason, _ = strconv.Unquote(match[1])
	}
	return reason
}

const (
	// CloudPhase is the name of the phase that waits for a cloud controller.
	CloudPhase = "cloud-provider"
	// uninitializedTaint is set by the kubelet, and taken off by the cloud controller.
	uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
)

// AwaitCloud is the phase that follows that of Readiness. It is non-blocking, so that a change
// which fixes the cloud controller can still roll out.
func AwaitCloud() phase.Phase {
	return phase.Phase{
		Name: CloudPhase, Summary: "With an external cloud provider: wait for it to initialize the node", NonBlocking: true,
		Run: func(_ context.Context, p *phase.Pass) error {
			if !p.Spec.ExternalCloud() || !p.Results.AwaitsCloud {
				return nil
			}
			return phase.Waiting("waiting for a cloud controller manager to initialize node %s; run one that tolerates the taint %s, as with option %s",
				p.Self.Node, uninitializedTaint, catalog.OptExtraManifests)
		},
	}
}
