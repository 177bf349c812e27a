package controlplane

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent/phase"
	"coven/shared/dump"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
)

const (
	// startTimeout is how long a static pod may take before its silence is an error.
	startTimeout = 90 * time.Second
	// crashes is how many runs a pod may have in one outage before that is an error too.
	crashes = 3
)

// outage is a period in which the same pod is the first unhealthy one.
type outage struct {
	pod, digest string
	since       time.Time
	// logs are those of the pod's runs, from the last before the outage on.
	logs []string
	// line is the pod's last log line, and quoted is when that line was read.
	line   string
	quoted time.Time
}

type component struct{ name, health string }

// Where the controller manager and the scheduler listen.
const (
	controllerManagerAddress = "127.0.0.1:10257"
	schedulerAddress         = "127.0.0.1:10259"
)

var components = []component{
	{APIServer, "https://127.0.0.1:6443/readyz"},
	{ControllerManager, "https://" + controllerManagerAddress + "/healthz"},
	{Scheduler, "https://" + schedulerAddress + "/livez"},
}

// prober sends nothing secret, and only to loopback, where two of the
// components serve certificates that they signed themselves.
var prober = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

// CheckAPIServer fails unless this master's API server is ready.
func CheckAPIServer(ctx context.Context) error {
	return node.Healthy(ctx, prober, components[0].health)
}

// AwaitAPIServer returns when this master's API server is ready.
func AwaitAPIServer(ctx context.Context) error {
	return node.AwaitHealthy(ctx, APIServer, prober, components[0].health)
}

// AnyAPIServerReady asks through the node's proxy, which picks a master.
func AnyAPIServerReady(ctx context.Context) bool {
	return node.Healthy(ctx, prober, "https://"+kubeadm.ProxyAddress()+"/readyz") == nil
}

// Health probes the static pods. It is used under the unit's lock.
type Health struct {
	Pods *Pods
	// CheckEtcd fails unless this master's member serves.
	CheckEtcd func(context.Context, *phase.Pass) error

	// seen has the digest at which each pod was seen to run.
	seen   map[string]string
	outage outage
}

// EtcdSilent returns the status of an etcd that does not answer.
func (h *Health) EtcdSilent(p *phase.Pass) error { return h.unhealthy(p, Etcd, etcd.ErrNoAnswer) }

// Reset gives the pods their full time to start again.
func (h *Health) Reset() { h.outage = outage{} }

// Check is the phase that waits for the API server, the controller manager and the scheduler.
func (h *Health) Check(ctx context.Context, p *phase.Pass) error {
	if err := h.checkReplaced(ctx, p, Etcd); err != nil {
		return err
	}
	for _, c := range components {
		if err := h.checkReplaced(ctx, p, c.name); err != nil {
			return err
		}
		if err := node.Healthy(ctx, prober, c.health); err != nil {
			return h.unhealthy(p, c.name, err)
		}
	}
	h.Reset()
	p.Results.ControlPlaneRuns = true
	return nil
}

// checkReplaced keeps a pod that is about to stop from answering for the one that replaces it.
func (h *Health) checkReplaced(ctx context.Context, p *phase.Pass, pod string) error {
	digest := h.Pods.wanted[pod].digest
	if h.seen[pod] == digest {
		return nil
	}
	running, err := h.Pods.cri().Runs(ctx, inputsLabel, digest)
	if err != nil {
		return err
	}
	if !running {
		return h.unhealthy(p, pod, errors.New("the kubelet has not started it from its new manifest"))
	}
	if h.seen == nil {
		h.seen = map[string]string{}
	}
	h.seen[pod] = digest
	if pod == Etcd {
		// An earlier phase may have heard from the member that was there before.
		return h.CheckEtcd(ctx, p)
	}
	return nil
}

// unhealthy waits for a static pod at first, and later reports the last line of its log.
func (h *Health) unhealthy(p *phase.Pass, pod string, cause error) error {
	s := &h.outage
	if digest := h.Pods.wanted[pod].digest; s.pod != pod || s.digest != digest {
		*s = outage{pod: pod, digest: digest, since: time.Now()}
	}
	if log := node.NewestLog(pod); len(s.logs) <= crashes && !slices.Contains(s.logs, log) {
		s.logs = append(s.logs, log)
	}
	if time.Since(s.since) < startTimeout && len(s.logs) <= crashes {
		return phase.Waiting("waiting for %s", pod)
	}
	// Each new message wakes every agent, so a line is kept for a while.
	if time.Since(s.quoted) > time.Minute {
		s.line, s.quoted = dump.RedactOutput(node.LastLogLine(pod)), time.Now()
	}
	err := fmt.Errorf("%s does not start: %w; see journalctl -u kubelet", pod, cause)
	if s.line != "" {
		err = fmt.Errorf("%s is not healthy: %w; it last logged: %s", pod, cause, s.line)
	}
	// A trial has its own time limit for a pod that is only slow.
	if p.Trial && len(s.logs) <= crashes {
		return phase.Waiting("%v", err)
	}
	return err
}
