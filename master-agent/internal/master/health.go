package master

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/dump"
	"coven/shared/node"
)

const (
	// startPatience is how long a static pod may take before its silence is an error.
	startPatience = 90 * time.Second
	// crashes is how many runs of a pod, while all before it are healthy, are an error too.
	crashes = 3
)

// spell is a time in which one pod is the first that is not healthy.
type spell struct {
	pod, digest string
	since       time.Time
	// logs are those of the pod's runs, from the last before the spell on.
	logs []string
	// line is what it last logged, as read at quoted.
	line   string
	quoted time.Time
}

type component struct{ name, health string }

var components = []component{
	{apiServerPod, "https://127.0.0.1:6443/readyz"},
	{controllerManagerPod, "https://127.0.0.1:10257/healthz"},
	{schedulerPod, "https://127.0.0.1:10259/livez"},
}

// prober sends nothing secret, and only to loopback, where two of the
// components serve certificates that they signed themselves.
var prober = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

func (m *master) health(ctx context.Context, p *phase.Pass) error {
	if err := m.checkReplaced(ctx, p, etcdPod); err != nil {
		return err
	}
	for _, c := range components {
		if err := m.checkReplaced(ctx, p, c.name); err != nil {
			return err
		}
		if err := node.Healthy(ctx, prober, c.health); err != nil {
			return m.unhealthy(p, c.name, err)
		}
	}
	m.spell = spell{}
	return nil
}

// checkReplaced keeps a pod that is about to stop from answering for the one that replaces it.
func (m *master) checkReplaced(ctx context.Context, p *phase.Pass, pod string) error {
	digest := m.pods[pod].digest
	if m.seen[pod] == digest {
		return nil
	}
	running, err := m.CRI().Runs(ctx, inputsLabel, digest)
	if err != nil {
		return err
	}
	if !running {
		return m.unhealthy(p, pod, errors.New("the kubelet has not started it from its new manifest"))
	}
	m.seen[pod] = digest
	if pod == etcdPod {
		// An earlier phase may have heard from the member that was there before.
		return m.joiner.Join(ctx, p)
	}
	return nil
}

// unhealthy waits for a static pod at first, and later reports its own last word.
func (m *master) unhealthy(p *phase.Pass, pod string, cause error) error {
	s := &m.spell
	if digest := m.pods[pod].digest; s.pod != pod || s.digest != digest {
		*s = spell{pod: pod, digest: digest, since: time.Now()}
	}
	if log := node.NewestLog(pod); len(s.logs) <= crashes && !slices.Contains(s.logs, log) {
		s.logs = append(s.logs, log)
	}
	if time.Since(s.since) < startPatience && len(s.logs) <= crashes {
		return phase.Waiting("waiting for %s", pod)
	}
	// Each new message wakes every agent, so a line is kept for a while.
	if time.Since(s.quoted) > time.Minute {
		s.line, s.quoted = dump.Quote(node.LastWords(pod)), time.Now()
	}
	err := fmt.Errorf("%s does not start: %w; see journalctl -u kubelet", pod, cause)
	if s.line != "" {
		err = fmt.Errorf("%s is not healthy: %w; it last logged: %s", pod, cause, s.line)
	}
	// A trial has a patience of its own for a pod that is only slow.
	if p.Trial && len(s.logs) <= crashes {
		return phase.Waiting("%v", err)
	}
	return err
}
