//go:build cluster

package health

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const bundle = `
applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 1}
relations: [["master:kube-control", "worker:kube-control"]]
`

func TestStatusTellsTheTruth(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle))
	t.Run("ACorefileThatCannotLoadGoesBack", func(t *testing.T) { triesCorefile(t, m) })
	t.Run("AWebhookCannotPreventItsOwnRemoval", func(t *testing.T) { rollsBackWebhook(t, m) })
	t.Run("ARuntimeThatHangsShows", func(t *testing.T) { showsHungRuntime(t, m) })
	t.Run("AWebhookThatRefusesNodesOrPodsIsNamed", func(t *testing.T) { namesWebhook(t, m) })
}

func TestSlowStatusTellsTheTruthOfAMasterThatIsDown(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle))
	t.Run("WaitReturnsOnlyOnceARestartedMasterServes", func(t *testing.T) { restartsMaster(t, m) })
	t.Run("AFailingComponentLeaksNoSecret", func(t *testing.T) { redactsFailure(t, m) })
}

// resolves wants a node to reach CoreDNS through its Service now.
func resolves(t *testing.T, m *h.Model) {
	t.Helper()
	h.Must(t, m.TrySh("worker/0", "curl -fsS --max-time 3 http://10.152.183.10:9153/metrics -o /dev/null").Err())
}

func restartsMaster(t *testing.T, m *h.Model) {
	const record = "/var/lib/coven/master/record.json"
	m.Sh(t, "master/0", "cp "+record+" /root/older.json; systemctl restart coven-master")
	m.Settle(t)
	for i, damage := range []string{"true", "cp /root/older.json " + record, ": >" + record} {
		m.Sh(t, "master/0", "systemctl stop coven-master; "+damage)
		m.Run(t, "machine", "stop", "master/0")
		began := time.Now()
		m.Run(t, "machine", "start", "master/0")
		m.Settle(t)
		t.Logf("after %q the master was back in %.0f s", damage, time.Since(began).Seconds())
		m.Kubectl(t, "create", "configmap", fmt.Sprint("written-", i), "--request-timeout=3s")
	}
}

func showsHungRuntime(t *testing.T, m *h.Model) {
	m.Sh(t, "worker/0", "systemctl kill --kill-whom=main -s STOP containerd")
	defer m.Settle(t)
	defer m.Sh(t, "worker/0", "systemctl kill --kill-whom=main -s CONT containerd")
	m.AwaitCondition(t, "worker/0", "runtime-down")

	// An agent lists the images as it starts, and then once a minute. That comes before it checks the node.
	m.Sh(t, "worker/0", "systemctl restart coven-worker")
	h.Eventually(t, func() error {
		faults := m.Unit(t, "worker/0").Conditions.Faults()
		if len(faults) != 1 || faults[0].Code != "runtime-down" || faults[0].Phase != "container-runtime/images" {
			return fmt.Errorf("the check of the images should report runtime-down alone, but the faults are %#v", faults)
		}
		return nil
	})
}

func redactsFailure(t *testing.T, m *h.Model) {
	const password = "hunter-two"
	config := h.File(t, "webhook.yaml", `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}],
 clusters: [{name: c, cluster: {server: "https://127.0.0.1:9", proxy-url: "htp://user:`+password+`@127.0.0.1:3128"}}]}`)
	policy := h.File(t, "policy.yaml", "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata}]}")
	seen := m.Fail(t, 1, "config", "master", "audit-webhook-config=@"+config, "audit-policy=@"+policy)
	h.Contains(t, seen, "halted", "htp://user:[redacted]@")
	seen += m.Run(t, "status", "--format", "json") + m.Run(t, "debug-log", "--replay", "--no-tail") + m.Run(t, "history")
	for _, unit := range []string{"master/0", "worker/0"} {
		part := m.Sh(t, unit, "cd /var/lib/coven/*/; cat ledger.json record.json peers.json setup.json")
		// The ledger and the records are stored in base64.
		for _, word := range strings.Split(part, `"`) {
			plain, _ := base64.StdEncoding.DecodeString(word)
			seen += word + string(plain)
		}
	}
	h.Contains(t, seen, `"halt":{`)
	if strings.Contains(seen, password) {
		t.Errorf("the password shows: %s", seen[max(0, strings.Index(seen, password)-200):][:220])
	}
	m.Run(t, "rollback", "--no-prompt")
}
