//go:build cluster

package long

import (
	"bytes"
	"context"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"coven/cli/provider"
	h "coven/test/harness"
)

// saboteur kills an agent, with all it has started, as soon as it announces its
// first change in each phase. An agent announces a change before making it.
// The saboteur is ready when a line of its own has come back through the journal.
const saboteur = `journalctl --flush; echo watching
journalctl --follow --output=cat --unit="$0" --unit=saboteur | while read -r line; do
	case $line in watching) touch /root/watching ;; esac
	case $line in *status=*|*phase=leader) continue ;; *phase=*) ;; *) continue ;; esac
	phase=${line##*phase=}
	grep -qxF "$phase" /root/killed && continue
	systemctl kill --signal=KILL "$0"
	echo "$phase" >>/root/killed
done`

func sabotage(t *testing.T, m *h.Model, machine, role string) {
	t.Helper()
	h.Eventually(t, func() error {
		return m.Machines().Exec(t.Context(), machine, provider.Command{Args: []string{"sh", "-ec", `
			touch /root/killed; echo "$1" >/root/saboteur
			systemd-run --quiet --unit=saboteur sh -c '. /root/saboteur' "$0"`, "coven-" + role, saboteur}})
	})
	h.Eventually(t, func() error {
		return m.Machines().Exec(t.Context(), machine, provider.Command{Args: []string{"test", "-e", "/root/watching"}})
	})
	if m.Machines().Exec(t.Context(), machine, provider.Command{Args: []string{"systemctl", "cat", "coven-" + role}}) == nil {
		t.Fatalf("machine %s has its agent before its saboteur", machine)
	}
}

// holdBeforeAgents stops a deploy as its machine comes up. The command runs only for moments,
// between looks at its machine, so a slow look cannot let it start an agent.
func holdBeforeAgents(t *testing.T, m *h.Model, deploy *os.Process) {
	t.Helper()
	for began := time.Now(); time.Since(began) < h.Patience; time.Sleep(20 * time.Millisecond) {
		h.Must(t, deploy.Signal(syscall.SIGSTOP))
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		err := m.Machines().Exec(ctx, "0", provider.Command{Args: []string{"test", "-e", "/opt/coven"}})
		if cancel(); err == nil {
			return
		}
		h.Must(t, deploy.Signal(syscall.SIGCONT))
	}
	t.Fatal("machine 0 did not come up")
}

func TestAgentsFinishAfterBeingKilledInEachPhase(t *testing.T) {
	m := h.New(t)
	var output bytes.Buffer
	deploy := m.Command(t.Context(), "deploy", small(t, "1", "0"))
	deploy.Stdout, deploy.Stderr = &output, &output
	h.Must(t, deploy.Start())
	holdBeforeAgents(t, m, deploy.Process)
	sabotage(t, m, "0", "master")
	h.Must(t, deploy.Process.Signal(syscall.SIGCONT))
	if err := deploy.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &output)
	}
	for machine, role := range map[string]string{"100": "master", "101": "worker"} {
		m.NewMachine(t, machine, "joining-"+role)
		sabotage(t, m, machine, role)
		m.Run(t, "add-unit", role, "--to", machine)
	}
	m.Settle(t)

	node := []string{
		"payload", "container-runtime/containerd", "container-runtime/images", "network/overlay", "network/cni", "api-proxy",
		"kubelet-start/credentials", "kubelet-start/config", "kubelet-start/service",
	}
	prepare := []string{"control-plane-prepare/secrets", "control-plane-prepare/certs", "control-plane-prepare/kubeconfig"}
	for machine, phases := range map[string][]string{
		"0":   append(prepare, "check-etcd", "control-plane-join/upload-config", "addons"),
		"100": append(prepare, "control-plane-join/etcd"),
		"101": nil,
	} {
		killed := m.Sh(t, machine, "systemctl stop saboteur; cat /root/killed")
		t.Logf("machine %s was killed in: %s", machine, strings.Join(strings.Fields(killed), " "))
		h.Contains(t, killed, append(phases, node...)...)
	}
	h.Equal(t, "members", m.Etcd(t, "master/1").Names(), "joining-master master-0")
	h.Equal(t, "secrets", m.Secrets(t, "master/1"), m.Secrets(t, "master/0"))
	m.Run(t, "run", "e2e/0", "test")

	t.Run("LoneFounderThatLostItsEtcdDataFoundsNothing", func(t *testing.T) {
		m.Run(t, "remove-unit", "master/1", "--no-prompt")
		wipe(t, m, "master/0", "/var/lib/etcd")
		m.AwaitMessage(t, "master/0", "blocked", "etcd's data in /var/lib/etcd is gone")
		// By then the kubelet has tried the static pod, too.
		h.Eventually(t, func() error {
			return m.TrySh("master/0", "grep -q 'cannot fetch cluster info' /var/log/pods/kube-system_etcd-*/etcd/*.log").Err()
		})
		m.Sh(t, "master/0", "test ! -e /var/lib/etcd/member/wal")
	})
}
