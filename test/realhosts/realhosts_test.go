//go:build cluster

package realhosts

import (
	"fmt"
	"io"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/payload"
	"coven/test/debian13"
	h "coven/test/harness"
	"coven/test/hosts"
)

func TestMain(m *testing.M) { h.Main(m) }

const (
	master, worker = "alder", "birch"
	// public is an address for documentation. It is on a link that leads nowhere.
	public = "203.0.113.7"
	// bundle turns off what is beta, which nothing of Coven's may depend on.
	bundle = `applications:
  master: {charm: coven-master, num_units: 1, options: {feature-gates: AllBeta=false}}
  worker: {charm: coven-worker, num_units: 1}
relations: [["master:kube-control", "worker:kube-control"]]`
)

type site struct {
	*hosts.Site
	deploy []string
}

func TestRealHosts(t *testing.T) {
	s := &site{Site: hosts.NewSite(t, master, worker)}
	s.deploy = []string{"deploy", h.File(t, "bundle.yaml", bundle), "--provider", "ssh", "--timeout", "5m"}
	m := h.New(t)
	h.Step(t, "a strict firewall, a long name and a public address are refused", m, s.refusals)
	h.Step(t, "it comes up behind the firewall, with a newer nft and no beta features", m, s.comesUp)
	t.Run("CoreDNS gets the name servers that pods reach", func(t *testing.T) { resolvers(t, m) })
	t.Run("Services, DNS and host ports return after each reload of the firewall", func(t *testing.T) { s.reloads(t, m) })
	t.Run("a shutdown grace period without logind is refused", func(t *testing.T) {
		s.On(t, worker, "systemctl mask --now systemd-logind")
		defer s.On(t, worker, "systemctl unmask systemd-logind")
		h.Contains(t, m.Fail(t, 1, "config", "worker", catalog.OptKubeletConfig+"=shutdownGracePeriod: 30s"), "systemd-logind does not run")
	})
	t.Run("linked data folders are emptied and stay", func(t *testing.T) {
		h.Contains(t, s.On(t, master, "find /data -name kubelet.key -o -name db"), "/data/kubelet/pki/kubelet.key", "/data/etcd/member/snap/db")
		m.Destroy(t)
		h.Equal(t, "what is left", s.On(t, master, "readlink /var/lib/etcd /var/lib/kubelet; find /data -mindepth 2"), "/data/etcd\n/data/kubelet")
	})
}

// firewall opens exactly the manual's ports to the machines, as a script for /etc/nftables.conf.
// The set is a named one, as most rulesets have.
func (s *site) firewall(rule string) string {
	return fmt.Sprintf(`cat >/etc/nftables.conf <<END
flush ruleset
table inet filter {
	set machines { type ipv4_addr; elements = { %s, %s }; }
	chain input {
		type filter hook input priority 0; policy drop;
		iif lo accept
		ct state established,related accept
		tcp dport { 22, 8000 } accept
		ip saddr @machines tcp dport { 7710, 7711, 7720, 7721, 6443, 2379, 2380, 10250 } accept
		ip saddr @machines udp dport { 7710, 7720, 4789 } accept
		%s
	}
}
END
nft -f /etc/nftables.conf`, s.Hosts[master].Address, s.Hosts[worker].Address, rule)
}

func (s *site) refusals(t *testing.T, m *h.Model) {
	s.On(t, master, s.firewall(""))
	s.On(t, worker, "hostname "+strings.Repeat("b", 64)+"; ip link add public type bridge; ip address add "+public+"/32 dev public")
	out := m.Fail(t, 1, append(s.deploy, s.Flags(t, master, worker+" address="+public)...)...)
	h.Contains(t, out, "keeps pods from TCP port 6443", `"ip saddr `+podRange().String()+` accept"`,
		"has 64 characters, and a node's may have 63", public+" is a public address")
	s.On(t, worker, "hostname "+worker+"; ip link del public")
}

func podRange() netip.Prefix {
	option, _ := catalog.ForRole(catalog.Master).Option(catalog.OptPodCIDR)
	return netip.MustParsePrefix(option.Default)
}

// installNewerNft puts Debian 13's nft and its libraries over a host's.
func (s *site) installNewerNft(t *testing.T, name string) {
	root, err := debian13.Nft(t.Context())
	h.Must(t, err)
	pack := exec.CommandContext(t.Context(), "tar", "-c", "--exclude=gconv", "--exclude=systemd", "-C", root, "usr/sbin/nft", "usr/lib")
	archive, err := pack.StdoutPipe()
	h.Must(t, err)
	h.Must(t, pack.Start())
	h.Must(t, s.Exec(t.Context(), s.Hosts[name].ID, provider.Command{Args: []string{"tar", "-x", "-C", "/"}, Stdin: archive, Stdout: io.Discard, Stderr: t.Output()}))
	h.Must(t, pack.Wait())
	h.Contains(t, s.On(t, name, "nft --version"), "v1.1.")
}

func (s *site) comesUp(t *testing.T, m *h.Model) {
	s.installNewerNft(t, worker)
	s.On(t, master, "for d in etcd kubelet; do mkdir -p /data/$d; ln -s /data/$d /var/lib/$d; done")
	for _, name := range []string{master, worker} {
		s.On(t, name, s.firewall("ip saddr "+podRange().String()+" accept"))
		s.On(t, name, fmt.Sprintf("printf 'nameserver %%s\\n' 2001:db8::1 2001:db8::2 2001:db8::3 %s >/etc/resolv.conf", s.Hosts[name].Address))
	}
	m.Run(t, append(s.deploy, s.Flags(t, master, worker)...)...)
	if log := m.Run(t, "debug-log", "--replay", "--no-tail"); strings.Contains(log, "restart kube-proxy") {
		t.Errorf("kube-proxy was restarted before it had written its rules:\n%s", log)
	}
	for _, name := range []string{master, worker} {
		pod := m.Kubectl(t, "get", "pods", "-n", "kube-system", "-l", "k8s-app=kube-proxy", "--field-selector", "spec.nodeName="+name, "-o", "name")
		h.Equal(t, "kube-proxy's nft on "+name, m.Kubectl(t, "exec", "-n", "kube-system", pod, "--", "nft", "--version"), s.On(t, name, "nft --version"))
	}
}

func resolvers(t *testing.T, m *h.Model) {
	for _, unit := range []string{"master/0", "worker/0"} {
		seen := m.Sh(t, unit, "for pid in $(pgrep -x coredns); do grep nameserver /proc/$pid/root/etc/resolv.conf; done | sort -u")
		if seen != "" {
			h.Equal(t, "CoreDNS's servers", seen, fmt.Sprint("nameserver ", m.Unit(t, unit).Address))
			return
		}
	}
	t.Error("CoreDNS runs nowhere")
}

func (s *site) reloads(t *testing.T, m *h.Model) {
	m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {nodeName: %s,
		containers: [{name: main, image: %q, ports: [{containerPort: 8080, hostPort: 8000}]}]}}`, worker, payload.ToolboxImage))
	m.Kubectl(t, "expose", "pod", "web", "--port", "8080")
	works := func() error {
		if err := m.Try(nil, "kubectl", "--", "exec", "web", "--", "/toolbox", "get", "-timeout", "1s", "http://web:8080/").Err(); err != nil {
			return err
		}
		_, err := s.Sh(t.Context(), s.Hosts[master].ID, `curl -fsS --max-time 1 "http://$0:8000/"`, s.Hosts[worker].Address.String())
		return err
	}
	h.Eventually(t, works)
	// The kubelet would back off from a kube-proxy that had merely been killed twice.
	for range 2 {
		// Only a quiet node has nothing else that would make kube-proxy write its rules.
		m.Settle(t)
		s.On(t, worker, "nft -f /etc/nftables.conf")
		t.Logf("all was back after %.0f s", h.Eventually(t, works).Seconds())
	}
	m.Settle(t)
	h.Contains(t, m.Run(t, "debug-log", "--replay", "--no-tail", "--include", "worker/0"), "restart kube-proxy, since its rules were deleted", "Services do not work on this node")
	if events := m.Kubectl(t, "get", "events", "-n", "kube-system", "--field-selector", "reason=BackOff"); strings.Contains(events, "kube-proxy") {
		t.Errorf("the kubelet backed off:\n%s", events)
	}
}
