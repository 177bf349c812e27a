//go:build cluster

package vm

import (
	"bufio"
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"coven/cli/provider"
	"coven/shared/payload"
	h "coven/test/harness"
)

const (
	masterBundle = `applications:
  master: {charm: coven-master, num_units: 1, options: {register-with-taints: ""}}`
	// containerd takes an inotify instance for each container, whatever its pod. An emulated
	// processor starts many containers much sooner than as many pods.
	crowdPods, crowdContainers = 4, 32
	defaultInstances           = 128
)

// A master runs alone in a VM, which has cgroup v2, systemd-networkd, logind and the kernel's default limits.
func TestMasterInAVM(t *testing.T) {
	g := newFleet(t).create(t, "0", provider.Constraints{Cores: 2, MemMiB: 3072, RootDiskMiB: 30 << 10})
	awaitBoot(t, g.run, "")
	g.expect(t, "stat -f -c %T /sys/fs/cgroup; cat /proc/sys/fs/inotify/max_user_instances", fmt.Sprint("cgroup2fs\n", defaultInstances))
	deploy := g.deployment(t)
	m := h.New(t)
	t.Run("a disk on which the kubelet would evict pods is refused", func(t *testing.T) {
		// 4 GiB hold all that is installed, and are less than 15% of the disk.
		g.sh(t, "fallocate -l $(($(df -m --output=avail / | tail -n 1) - 4096))M /ballast")
		defer g.sh(t, "rm /ballast")
		h.Contains(t, m.Fail(t, 1, deploy...), "the kubelet evicts pods below 15%")
	})
	h.Step(t, "it comes up", m, func(t *testing.T, m *h.Model) { m.Run(t, deploy...) })
	t.Run("the kubelet holds up a shutdown", func(t *testing.T) { h.Contains(t, g.sh(t, "systemd-inhibit --list"), "kubelet") })
	t.Run("a restart of networkd loses no route or rule", func(t *testing.T) { restartNetworkd(t, g) })
	t.Run("it runs more containers than the default of inotify instances", func(t *testing.T) { crowd(t, m, g) })
}

// deployment is the command that makes the VM a lone master.
func (g guest) deployment(t *testing.T) []string {
	config := h.File(t, "config", fmt.Sprintf("Host vm\n HostName %s\n Port %d\n User %s\n IdentityFile %s\n HostKeyAlias vm\n UserKnownHostsFile %s\n",
		g.SSH.Host, g.SSH.Port, g.SSH.User, g.key, g.knownHosts))
	return []string{
		"deploy", h.File(t, "bundle.yaml", masterBundle), "--provider", "ssh", "--timeout", "12m",
		"--ssh-config", config, "--hosts", h.File(t, "hosts", fmt.Sprint("vm address=", g.Address)),
	}
}

func restartNetworkd(t *testing.T, g guest) {
	const (
		show    = "ip -4 route show table all proto 167; ip -4 rule; ip -o link show master coven-pods | cut -d: -f2"
		restart = "systemctl restart systemd-networkd; /lib/systemd/systemd-networkd-wait-online -i eth0 -i eth1; sleep 3; "
	)
	// The networkd of Debian 12 takes the machine's own address away for a moment. The kernel
	// then deletes the routes that use that address, and the agent has to put them back.
	programmed := g.sh(t, show)
	g.sh(t, restart)
	t.Logf("the routes were back after another %s", h.Eventually(t, func() error {
		if now := g.sh(t, show); now != programmed {
			return fmt.Errorf("routes, rules and pods' links are\n%s\nand were\n%s", now, programmed)
		}
		return nil
	}))

	// While the address stays, nothing is lost, even with no agent. The route is as a peer has under host-gw.
	g.sh(t, `systemctl stop coven-master; printf '[Match]\nName=*\n' >/etc/systemd/network/99-all.network
		mkdir /etc/systemd/network/10-model.network.d
		printf '[Network]\nKeepConfiguration=static\n' >/etc/systemd/network/10-model.network.d/keep.conf
		ip route add 10.1.99.0/24 via 10.192.0.1 dev eth1 proto 167`)
	defer g.sh(t, "systemctl start coven-master")
	before := g.sh(t, show)
	h.Contains(t, before, "lookup 1670", "coven-vxlan", "10.1.99.0/24", "veth")
	h.Equal(t, "routes, rules and pods' links", g.sh(t, restart+show), before)
	// This shows that Coven's setting is what kept them.
	after := g.sh(t, "rm /etc/systemd/networkd.conf.d/coven.conf; "+restart+show)
	if strings.Contains(after, "lookup 1670") || strings.Contains(after, "10.1.99.0/24") {
		t.Errorf("networkd keeps them by default:\n%s", after)
	}
}

func crowd(t *testing.T, m *h.Model, g guest) {
	var containers []string
	for i := range crowdContainers {
		containers = append(containers, fmt.Sprintf(`{name: c%d, image: %q, command: [/toolbox, serve, -listen, ":%d"]}`, i, payload.ToolboxImage, 9000+i))
	}
	// One pod at a time leaves one of the two emulated processors to etcd and the API server.
	for i := range crowdPods {
		m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: crowd-%d},
			spec: {automountServiceAccountToken: false, containers: [%s]}}`, i, strings.Join(containers, ", ")))
		m.Kubectl(t, "wait", "--for=condition=Ready", "--timeout=10m", fmt.Sprint("pod/crowd-", i))
		t.Logf("%d containers run at %s", (i+1)*crowdContainers, time.Now().Format(time.TimeOnly))
	}
	used, err := strconv.Atoi(g.sh(t, "ls -l /proc/[0-9]*/fd 2>/dev/null | grep -c inotify"))
	if t.Logf("%d inotify instances are in use", used); err != nil || used <= defaultInstances {
		t.Fatalf("that is within the default, so the test shows nothing: %v", err)
	}
	g.sh(t, "systemctl restart kubelet")
	h.Eventually(t, func() error { return followsLog(t.Context(), m) })
	g.expect(t, "systemctl show kubelet -p NRestarts --value", "0")
}

// followsLog wants "kubectl logs -f" to print a line and go on waiting. Without an inotify instance it ends at once.
func followsLog(ctx context.Context, m *h.Model) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := m.Command(ctx, "kubectl", "--", "logs", "-f", "crowd-0", "-c", "c0")
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	first, _ := bufio.NewReader(out).ReadString('\n')
	defer time.AfterFunc(5*time.Second, cancel).Stop()
	if err := cmd.Wait(); ctx.Err() == nil {
		return fmt.Errorf("it ended by itself after %q: %w", first, err)
	}
	return h.Has(first, "is serving on")
}
