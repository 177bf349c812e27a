//go:build cluster

package ssh

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"coven/cli/provider"
	"coven/shared/host"
	h "coven/test/harness"
	"coven/test/hosts"
)

// site is four hosts behind a jump host, and all that the operator can reach is its sshd.
type site struct {
	*hosts.Site
	flags []string
	bare  map[string][]string
}

var names = []string{"alder", "birch", "cedar", "damson"}

func newSite(t *testing.T) *site {
	s := &site{Site: hosts.NewSite(t, append([]string{"gate"}, names...)...), bare: map[string][]string{}}
	s.Configure(t, "Host * !gate\n  ProxyJump gate")
	s.On(t, "birch", withoutIptables)
	for _, name := range names {
		s.On(t, name, "echo 'DisableForwarding yes' >/etc/ssh/sshd_config.d/hard.conf; systemctl restart ssh")
		s.On(t, name, "echo 'Defaults umask=0077' >/etc/sudoers.d/hard")
		s.bare[name] = s.Inventory(t, name)
	}
	gate := s.Hosts["gate"].Address
	nft := exec.CommandContext(t.Context(), "nft", "-f", "-")
	nft.Stdin = strings.NewReader(fmt.Sprintf(`table ip only_ssh { chain out {
		type filter hook output priority 0; oif lo accept; ip daddr %s tcp dport 22 accept; ct state new reject; }; }`, gate))
	_, err := host.Output(nft)
	h.Must(t, err)
	t.Cleanup(func() { h.Must(t, exec.Command("nft", "delete", "table", "ip", "only_ssh").Run()) })
	if conn, err := net.DialTimeout("tcp", net.JoinHostPort(s.Hosts["alder"].Address.String(), "22"), time.Second); err == nil {
		t.Fatal("the operator reaches a host directly", conn.Close())
	}
	s.flags = s.Flags(t, "# The master comes first.", "alder", "birch", "admin@cedar app=worker")
	return s
}

// withoutIptables moves the package from the host to a repository of the host's.
const withoutIptables = `mkdir -p /srv/own/p/DEBIAN; cd /srv/own
dpkg -L iptables | tar -c --no-recursion --ignore-failed-read -T - 2>/dev/null | tar -x -C p
dpkg -s iptables | grep -Ev '^(Status|Conffiles| /)' >p/DEBIAN/control
cp /var/lib/dpkg/info/iptables.postinst p/DEBIAN/postinst
dpkg-deb -Znone -b p iptables.deb
{ cat p/DEBIAN/control; echo "Filename: ./iptables.deb"; echo "Size: $(stat -c %s iptables.deb)"; echo "SHA256: $(sha256sum <iptables.deb | cut -c-64)"; } >Packages
echo 'deb [trusted=yes] file:/srv/own ./' >sources.list
echo 'Dir::Etc::SourceList "/srv/own/sources.list";' >/etc/apt/apt.conf.d/99own
dpkg --purge iptables`

func (s *site) wantBare(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if diff := cmp.Diff(s.bare[name], s.Inventory(t, name)); diff != "" {
			t.Errorf("%s is not as it was:\n%s", name, diff)
		}
	}
}

func (s *site) deploy() []string { return with(s.flags, "deploy", "core", "--provider", "ssh") }

func TestSSH(t *testing.T) {
	s := newSite(t)
	m := h.New(t)
	h.Step(t, "unfit hosts are refused, and none is changed", m, s.refusals)
	h.Step(t, "hosts that are out of reach do not stop the rest", m, s.piecemeal)
	h.Step(t, "a worker is added", m, s.addWorker)
	h.Step(t, "the cluster is used through SSH alone", m, use)
	h.Step(t, "ssh, scp and exec reach the hosts", m, reachHosts)
	h.Step(t, "another operator takes over", m, s.takeOver)
	h.Step(t, "the hosts come back clean", m, s.handBack)
}

// mischief is something wrong with a host, how it is undone, and what the refusal says.
type mischief struct{ host, do, undo, says string }

func (s *site) refused(t *testing.T, m *h.Model, all ...mischief) {
	t.Helper()
	for _, bad := range all {
		s.On(t, bad.host, bad.do)
	}
	out := m.Fail(t, 1, s.deploy()...)
	t.Log(out[strings.Index(out, "ERROR"):])
	for _, bad := range all {
		h.Contains(t, out, bad.says)
		s.On(t, bad.host, bad.undo)
	}
	s.wantBare(t, names...)
	if host.Exists(m.Dir()) {
		t.Error("the refused deploy left a model")
	}
}

func (s *site) refusals(t *testing.T, m *h.Model) {
	// Even where the operator has turned checking off, a changed key does not pass.
	known, config := host.Content(s.KnownHosts), host.Content(s.Config)
	s.Configure(t, "Host birch\n  StrictHostKeyChecking no")
	swapped := bytes.Replace(known, []byte(s.Hosts["birch"].Key), []byte(s.Hosts["gate"].Key), 1)
	h.Must(t, os.WriteFile(s.KnownHosts, bytes.Replace(swapped, []byte(s.Hosts["cedar"].Address.String()+" "), []byte("# "), 1), 0o600))
	s.refused(t, m,
		mischief{"alder", "mv /etc/sudoers.d/admin /root", "mv /root/admin /etc/sudoers.d", "alder cannot become root"},
		mischief{"birch", "", "", "birch is refused, since a host key has changed"},
		mischief{"cedar", "", "", "the host key of admin@cedar, or of its jump host, is not known"})
	h.Must(t, os.WriteFile(s.KnownHosts, known, 0o600))
	h.Must(t, os.WriteFile(s.Config, config, 0o600))

	// These machines share the kernel's clock, so only the program that tells it is ahead.
	const ahead = `printf '#!/bin/sh\nexec /bin/date -d "1 hour" "$@"\n' >/usr/local/bin/date; chmod +x /usr/local/bin/date`
	s.refused(t, m,
		mischief{"alder", "mount -t tmpfs -o size=20m full /opt", "umount /opt", "/opt has 20 MiB free; make room"},
		mischief{"birch", ahead, "rm /usr/local/bin/date", "ahead of this computer's"},
		mischief{"cedar", "mkdir -p /var/lib/coven/worker", "rm -r /var/lib/coven", "it holds /var/lib/coven/worker, of another model"})
	s.refused(t, m,
		mischief{"alder", "touch /lib/systemd/system/containerd.service", "rm /lib/systemd/system/containerd.service", "or run the pods in it with the option cri-socket"},
		mischief{"cedar", "iptables -P FORWARD DROP", "nft flush ruleset", `run "iptables -P FORWARD ACCEPT"`})
	firewall := func(rule string) string {
		return "nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; add rule ip wall in " + rule + "'"
	}
	s.refused(t, m,
		mischief{"alder", firewall("iifname eth0 tcp dport 6443 reject"), "nft flush ruleset", "TCP port 6443 (the Kubernetes API) of " + s.Hosts["alder"].Address.String()},
		mischief{"cedar", firewall("udp dport 4789 drop"), "nft flush ruleset", "UDP port 4789 (the pod network) of " + s.Hosts["cedar"].Address.String()})
}

func (s *site) piecemeal(t *testing.T, m *h.Model) {
	cut := func(name string) (heal func()) {
		h.Must(t, s.Act(t.Context(), s.Hosts[name].ID, provider.Isolate))
		return func() { h.Must(t, s.Act(t.Context(), s.Hosts[name].ID, provider.Heal)) }
	}
	healMaster, healWorker := cut("alder"), cut("cedar")
	h.Contains(t, m.Fail(t, 1, s.deploy()...), "no master is in reach", "alder is out of reach")
	h.Contains(t, s.On(t, "birch", "iptables --version"), "iptables v")

	const files = "cd /opt/coven/payloads/*/; "
	images := strings.Fields(s.On(t, "birch", files+"echo damage >>bin/ctr; ls images/*"))
	stamps := files + "stat -c '%n %i %Y' bin/kubelet /opt/coven/bin/worker-agent " + strings.Join(images, " ")
	before := s.On(t, "birch", stamps)
	healMaster()
	h.Contains(t, m.Fail(t, 1, s.deploy()...), "a unit of worker is left out: admin@cedar is out of reach", "Run the command again")
	h.Equal(t, "the files that birch had", s.On(t, "birch", stamps), before)
	gained := slices.DeleteFunc(strings.Fields(s.On(t, "birch", files+"ls images/*")), func(name string) bool { return slices.Contains(images, name) })
	h.Equal(t, "the images that it fetched for the add-ons that run", strings.Join(gained, " "), "images/local-path-provisioner.tar images/metrics-server.tar")
	ctr, _ := h.Payload.File("bin/ctr")
	h.Contains(t, s.On(t, "birch", files+"sha256sum bin/ctr"), ctr.SHA256)
	h.Equal(t, "nodes", m.Nodes(t), "alder birch")

	healWorker()
	m.Run(t, s.deploy()...)
	h.Equal(t, "nodes", m.Nodes(t), "alder birch cedar")
	h.Contains(t, m.Try(nil, s.deploy()...).Output(), "exists and matches the bundle")
}

func (s *site) addWorker(t *testing.T, m *h.Model) {
	h.Contains(t, m.Fail(t, 1, "add-unit", "worker"), "pass --to ssh:USER@HOST")
	h.Contains(t, m.Fail(t, 1, "add-unit", "worker", "--to", "ssh:"+s.Hosts["birch"].Address.String()), "of this model, under another name")
	add := []string{"add-unit", "worker", "--to", "ssh:admin@damson"}
	h.Contains(t, m.Run(t, add...), "Added worker/")
	h.Contains(t, m.Try(nil, add...).Output(), "admin@damson holds worker/")
	h.Equal(t, "nodes", m.Nodes(t), "alder birch cedar damson")
	h.Equal(t, "machines", len(m.Status(t).Machines), 4)
}

func use(t *testing.T, m *h.Model) {
	h.Equal(t, "cloud", m.Status(t).Model.Cloud, "ssh")
	t.Log(m.Run(t, "run", "e2e/0", "test"))
	odd := []string{`it's "$HOME" \n \\`, "`id`; *", "two\nlines", ""}
	h.Equal(t, "arguments", m.Run(t, h.Exec("master/0", append([]string{"printf", "<%s>"}, odd...)...)...), "<"+strings.Join(odd, "><")+">")
	h.Equal(t, "input, as root", m.Try(strings.NewReader("hello "), h.Exec("master/0", "sh", "-c", "cat; id -u")...).Stdout, "hello 0\n")
	m.Fail(t, 255, h.Exec("master/0", "sh", "-c", "exit 255")...)
	h.Contains(t, m.Run(t, "debug-log", "--replay", "--no-tail", "--include", "master/0"), "master/0:")
	h.Contains(t, m.Run(t, "dump", "-o", t.TempDir()), "The dump is in")
	h.Contains(t, m.Try(nil, "refresh").Output(), "up to date")
	h.Contains(t, m.Fail(t, 1, "machine", "kill", "master/0"), "is not a local one")
}

func reachHosts(t *testing.T, m *h.Model) {
	worker := m.Units(t, "worker")[0]
	m.CopyFiles(t, "master/0", worker)
	h.Contains(t, m.Run(t, "exec", "--all", "uname -n | tr a-z A-Z"), "ALDER", "BIRCH", "CEDAR", "DAMSON")
	h.Contains(t, m.Run(t, "debug-log", "--service", "etcd", "--replay"), "ready to serve client requests")
	m.UseShell(t, "master/0", "alder")
	// The hosts are compared later with how they were.
	m.Sh(t, "master/0", "rm /root/.bash_history")
}

func (s *site) takeOver(t *testing.T, _ *h.Model) {
	second := &h.Model{Home: t.TempDir()}
	second.Run(t, with(s.Flags(t, names[:3]...), "takeover")...)
	h.Contains(t, second.Fail(t, 1, "destroy-model", "default", "--no-prompt"), "does not know the hosts of worker/")
	second.Run(t, with(s.Flags(t, names...), "deploy", "core")...)
	h.Equal(t, "machines", len(second.Status(t).Machines), 4)
	h.Equal(t, "a command", second.Sh(t, "master/0", "uname -n"), "alder")
}

// failOnStop makes containerd and Coven's services fail when they are stopped, as a crash at that moment would.
const failOnStop = `cd /run/systemd/system
for service in containerd coven-; do
	mkdir $service.service.d
	printf '[Service]\nExecStopPost=/bin/false\n' >$service.service.d/fail.conf
done
systemctl daemon-reload`

func (s *site) handBack(t *testing.T, m *h.Model) {
	workers := m.Units(t, "worker")
	m.Run(t, "remove-unit", workers[len(workers)-1], "--no-prompt")
	s.wantBare(t, "damson")

	s.On(t, "birch", failOnStop)
	s.On(t, "cedar", "systemctl kill ssh; systemctl stop ssh")
	h.Contains(t, m.Fail(t, 1, "destroy-model", "default", "--no-prompt"), "cedar is out of reach", "--force")
	s.wantBare(t, "alder", "birch")
	s.On(t, "cedar", "systemctl start ssh")
	m.Run(t, "destroy-model", "default", "--no-prompt")
	s.wantBare(t, names...)
}
