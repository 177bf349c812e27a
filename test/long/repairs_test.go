//go:build cluster

package long

import (
	"bufio"
	"fmt"
	"strings"
	"testing"

	"coven/shared/payload"
	h "coven/test/harness"
)

func TestRepairs(t *testing.T) {
	m := h.Deploy(t, small(t, "1", "1"))
	h.Step(t, "DeletedNodeAndImageComeBack", m, restoresNodeAndImage)
	h.Step(t, "LastingFaultStopsNoOtherRepair", m, repairsPastAFault)
	h.Step(t, "WaitFinishesWhatCommandsLeft", m, finishesCommands)
	h.Step(t, "GrantMovesToANewAddress", m, movesGrant)
}

func restoresNodeAndImage(t *testing.T, m *h.Model) {
	m.Sh(t, "worker/0", "ctr -n k8s.io images remove "+payload.ToolboxImage)
	m.Kubectl(t, "delete", "node", "worker-0")
	m.Kubectl(t, "label", "node", "master-0", "node-role.kubernetes.io/control-plane-")
	h.Eventually(t, func() error { return h.Is("nodes", m.Nodes(t), "master-0 worker-0") })
	h.Eventually(t, func() error { return h.Has(m.Kubectl(t, "get", "node", "master-0"), "control-plane") })
	h.Eventually(t, func() error { return h.Has(m.Sh(t, "worker/0", "ctr -n k8s.io images list -q"), payload.ToolboxImage) })
	m.Settle(t)
}

func repairsPastAFault(t *testing.T, m *h.Model) {
	m.Sh(t, "worker/0", "ip route replace 10.1.0.0/24 dev eth0")
	m.AwaitMessage(t, "worker/0", "error", "10.1.0.0/24")
	m.Sh(t, "worker/0", "systemctl stop kubelet")
	h.Eventually(t, func() error { return m.TrySh("worker/0", "systemctl is-active kubelet").Err() })
	m.Sh(t, "worker/0", "ip route del 10.1.0.0/24 dev eth0")
	m.Settle(t)
}

func finishesCommands(t *testing.T, m *h.Model) {
	cmd := m.Command(t.Context(), "add-unit", "worker")
	stderr, err := cmd.StderrPipe()
	h.Must(t, err)
	h.Must(t, cmd.Start())
	for lines := bufio.NewScanner(stderr); lines.Scan() && !strings.Contains(lines.Text(), "enrolling machine"); {
		t.Log(lines.Text())
	}
	h.Must(t, cmd.Process.Kill())
	h.Equal(t, "add-unit was killed", cmd.Wait() != nil, true)
	h.Contains(t, m.Run(t, "status"), "worker-1", "run: coven -m default wait")
	m.Settle(t)
	h.Equal(t, "machines", len(m.Status(t).Machines), 2)

	unit := added(t, m, "worker")
	h.Equal(t, "the next unit", unit, "worker/2")
	m.Run(t, "remove-unit", unit, "--no-prompt", "--no-wait")
	m.Settle(t)
	h.Equal(t, "machines", len(m.Status(t).Machines), 2)
	h.Equal(t, "nodes", m.Nodes(t), "master-0 worker-0")
}

func movesGrant(t *testing.T, m *h.Model) {
	old := m.Unit(t, "worker/0").Address
	fresh := old
	for range 100 {
		fresh = fresh.Next()
	}
	m.Sh(t, "worker/0", fmt.Sprintf(`route=$(ip route show default); ip address del %s/24 dev eth0; ip address add %s/24 dev eth0; ip route add $route
		systemctl restart coven-worker`, old, fresh))
	h.Eventually(t, func() error {
		return h.Has(m.Run(t, "status"), "a machine at "+fresh.String()+" has its key", "move-unit")
	})
	m.Run(t, "run", "master/leader", "move-unit", "unit=worker/0", "address="+fresh.String())
	m.Settle(t)
	h.Eventually(t, func() error { return h.Has(m.Kubectl(t, "get", "node", "worker-0", "-o", "wide"), fresh.String()) })
	m.Run(t, "run", "e2e/0", "test")
}
