//go:build cluster

package refresh

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"coven/shared/host"
	"coven/shared/network"
	"coven/shared/payload"
	h "coven/test/harness"
)

const (
	policyService = "coven-network-policy.service"
	policy        = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: only-web}, spec: {
  podSelector: {matchLabels: {run: database}}, ingress: [{from: [{podSelector: {matchLabels: {run: web}}}]}]}}`
	turnOff = "coven -m default config master network-policy=false"
)

// database is the URL of a pod whose policy admits the pod web, and not the pod stranger.
type database string

// guardDatabase makes the pods and the policy on a released cluster, which ignores the policy.
func guardDatabase(t *testing.T, m *h.Model) database {
	t.Helper()
	for _, name := range []string{"database", "web", "stranger"} {
		m.Run(t, "kubectl", "--", "run", name, "--image", payload.ToolboxImage, "--image-pull-policy", "Never")
	}
	m.Run(t, "kubectl", "--", "create", "-f", h.File(t, "policy.yaml", policy))
	m.Run(t, "kubectl", "--", "wait", "pods", "--all", "--for", "condition=Ready", "--timeout", "2m")
	d := database("http://" + m.Run(t, "kubectl", "--", "get", "pod", "database", "-o", "jsonpath={.status.podIP}") + ":8080")
	h.Must(t, d.call(m, "stranger"))
	return d
}

func (d database) call(m *h.Model, from string) error {
	return m.Try(nil, "kubectl", "--", "exec", from, "--", "/toolbox", "get", "-timeout=2s", string(d)).Err()
}

func (d database) isGuarded(m *h.Model) error {
	return errors.Join(h.Has(fmt.Sprint(d.call(m, "stranger")), "no answer within"), d.call(m, "web"))
}

// wantNotice wants a refresh to have named the policy and the way out, before it came to a unit.
func wantNotice(t *testing.T, out, unit string) {
	t.Helper()
	first, _, came := strings.Cut(out, "] "+unit+": ")
	h.Equal(t, "the refresh came to "+unit, came, true)
	h.Contains(t, first, "will begin to count", "  default/only-web\n", turnOff)
}

// conflist reads a unit's CNI configuration, without its white space.
func conflist(t *testing.T, m *h.Model, unit string) string {
	t.Helper()
	return strings.Join(strings.Fields(m.Sh(t, unit, "cat "+network.ConfPath)), "")
}

func (s story) enforces(t *testing.T, m *h.Model) {
	h.Eventually(t, func() error { return s.database.isGuarded(m) })
	for _, unit := range s.units() {
		withPlugin := strings.TrimSuffix(s.conflists[unit], "]}") + fmt.Sprintf(`,{"type":%q}]}`, network.PolicyPlugin)
		h.Equal(t, "the CNI configuration of "+unit, conflist(t, m, unit), withPlugin)
		h.Contains(t, m.Sh(t, unit, "systemctl show -p ActiveState,NRestarts "+policyService), "ActiveState=active", "NRestarts=0")
		h.Equal(t, "starts of the service on "+unit, m.Sh(t, unit, "journalctl -o cat -u "+policyService+" | grep -c ^Started"), "1")
	}
	restarts := m.Run(t, "kubectl", "--", "get", "pods", "-o", "jsonpath={..restartCount}")
	h.Equal(t, "the pods' restarts", restarts, "0 0 0")
}

// The operator follows the refresh's advice, so the refreshed worker does not enforce.
func TestEnforcementIsTurnedOffDuringTheRefresh(t *testing.T) {
	older, newer := buildReleased(t), release(filepath.Join(h.Top, "bin"))
	m := h.New(t)
	older.run(t, m, 0, "deploy", h.File(t, "bundle.yaml", strings.Replace(bundle, "num_units: 2", "num_units: 1", 1)), "--timeout", "5m")
	m.Run(t, "kubectl", "--", "rollout", "status", "-n", "kube-system", "deployment/coredns", "--timeout=3m")
	d := guardDatabase(t, m)

	h.Step(t, "the refresh goes on while the API is down", m, func(t *testing.T, m *h.Model) {
		m.Sh(t, "master/0", "nft add table inet cut '{ chain in { type filter hook input priority 0; tcp dport 6443 reject with tcp reset; }; }'")
		// A program that cannot run leaves the worker with its released agent, for the next step.
		out := newer.withWorker(t, "\x7fELF for another processor").run(t, m, 1, "refresh", worker)
		m.Sh(t, "master/0", "nft delete table inet cut")
		h.Contains(t, out, "WARNING", "cannot be named", turnOff, "cannot refresh worker/0: cannot run")
		m.Settle(t)
	})
	wantNotice(t, newer.run(t, m, 0, "refresh", "master/0"), "master/0")
	h.Step(t, "an agent that is taken back takes its enforcer with it", m, func(t *testing.T, m *h.Model) {
		// This is how a refresh leaves the machine if it is killed during the trial.
		live := host.Bin("worker-agent")
		next, former := host.ReplacementPaths("worker-agent")
		m.Run(t, "scp", filepath.Join(string(newer), "worker-agent"), worker+":"+next)
		m.Sh(t, worker, "chmod 755 "+next+"; ln "+live+" "+former+"; mv "+next+" "+live+"; systemctl restart coven-worker")
		h.Eventually(t, func() error { return d.isGuarded(m) })
		h.Eventually(t, func() error { return h.Has(conflist(t, m, worker), network.PolicyPlugin) })

		h.Contains(t, newer.withWorker(t, script("exit 1")).run(t, m, 1, "refresh", worker), "taking back", "The old one is back, and runs")
		m.Settle(t)
		left := m.Sh(t, worker, "nft list tables; ls /opt/cni/bin /etc/systemd/system /run/coven; systemctl list-units --state=active; cat "+network.ConfPath)
		h.Equal(t, "what is left of the enforcer", regexp.MustCompile(`.*(coven|network)-policy.*`).FindString(left), "")
	})
	h.Step(t, "it is turned off once the master is refreshed", m, func(t *testing.T, m *h.Model) {
		journal := m.Sh(t, worker, "journalctl -q -u "+policyService)
		off := strings.Fields(turnOff)[1:]
		h.Contains(t, m.Fail(t, 1, off...), "switch off the enforcement", "stop enforcing NetworkPolicy default/only-web", "not confirmed")
		m.Run(t, append(off, "--no-prompt")...)
		wantNewer(t, m, worker, false)
		h.Equal(t, "the policies are named", strings.Contains(newer.run(t, m, 0, "refresh"), "will begin to count"), false)
		m.Settle(t)
		h.Throughout(t, 5*time.Second, func() error { return d.call(m, "stranger") })
		h.Equal(t, "the worker's journal of the service", m.Sh(t, worker, "journalctl -q -u "+policyService), journal)
	})
	h.Step(t, "turning it on needs no yes", m, func(t *testing.T, m *h.Model) {
		m.Run(t, "config", "master", "network-policy=true")
		h.Eventually(t, func() error { return d.isGuarded(m) })
	})
}
