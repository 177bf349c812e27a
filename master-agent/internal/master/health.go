package master

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/node"
)

// startPatience is how long a static pod may take before its silence is an error.
const startPatience = 90 * time.Second

type quotation struct {
	pod, line string
	at        time.Time
}

type component struct{ name, health string }

var components = []component{
	{"kube-apiserver", "https://127.0.0.1:6443/readyz"},
	{"kube-controller-manager", "https://127.0.0.1:10257/healthz"},
	{"kube-scheduler", "https://127.0.0.1:10259/livez"},
}

// prober sends nothing secret, and only to loopback, where two of the
// components serve certificates that they signed themselves.
var prober = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

func (m *master) health(ctx context.Context, _ *phase.Pass) error {
	for _, c := range components {
		if err := node.Healthy(ctx, prober, c.health); err != nil {
			return m.unhealthy(c.name, err)
		}
	}
	m.unhealthySince = time.Time{}
	return nil
}

// unhealthy waits for a static pod at first, and later reports its own last word.
func (m *master) unhealthy(pod string, cause error) error {
	if m.unhealthySince.IsZero() {
		m.unhealthySince = time.Now()
	}
	if time.Since(m.unhealthySince) < startPatience {
		return phase.Waiting("waiting for %s", pod)
	}
	// Each new message wakes every agent, so a line is kept for a while.
	if m.quoted.pod != pod || time.Since(m.quoted.at) > time.Minute {
		m.quoted = quotation{pod, node.LastLogLine(pod), time.Now()}
	}
	if line := m.quoted.line; line != "" {
		return fmt.Errorf("%s is not healthy: %w; it last logged: %s", pod, cause, line)
	}
	return fmt.Errorf("%s does not start: %w; see journalctl -u kubelet", pod, cause)
}
