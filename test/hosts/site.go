package hosts

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"coven/shared/host"
	h "coven/test/harness"
	"coven/test/sandbox"
)

// Site is a rack, and an operator whose key is only in an ssh-agent.
type Site struct {
	Rack
	Hosts map[string]Host
	// Config is the operator's file for ssh, and KnownHosts the one that it names.
	Config, KnownHosts string
	// PublicKey is the operator's.
	PublicKey string
}

// NewSite boots hosts of those names, which ssh knows them by. When the test
// ends they are destroyed, so it comes before the models that use them.
func NewSite(t *testing.T, names ...string) *Site {
	t.Helper()
	dir := t.TempDir()
	s := &Site{Rack: Open(dir), Hosts: map[string]Host{}, Config: filepath.Join(dir, "config"), KnownHosts: filepath.Join(dir, "known_hosts")}
	t.Cleanup(func() {
		footprint, err := sandbox.Snapshot(dir)
		h.Must(t, s.Destroy(context.Background()))
		h.Must(t, err)
		leaks, err := footprint.Leaks()
		h.Must(t, err)
		h.Equal(t, "what the hosts left", strings.Join(leaks, "\n"), "")
	})
	s.PublicKey = startAgent(t)
	h.Must(t, s.Prepare(t.Context(), h.Payload.Path("bin/runc")))
	made := make([]Host, len(names))
	var g errgroup.Group
	for i, name := range names {
		g.Go(func() (err error) { made[i], err = s.Add(t.Context(), strconv.Itoa(i), name, s.PublicKey); return err })
	}
	h.Must(t, g.Wait())
	var config, known []byte
	for _, host := range made {
		s.Hosts[host.Hostname] = host
		config = fmt.Appendf(config, "Host %s\n  HostName %s\n", host.Hostname, host.Address)
		known = fmt.Appendf(known, "%s %s\n", host.Address, host.Key)
	}
	config = fmt.Appendf(config, "Host *\n  User %s\n  UserKnownHostsFile %s\n  IdentityFile none\n  ConnectTimeout 3\n", User, s.KnownHosts)
	h.Must(t, os.WriteFile(s.Config, config, 0o600))
	h.Must(t, os.WriteFile(s.KnownHosts, known, 0o600))
	return s
}

func startAgent(t *testing.T) (publicKey string) {
	t.Helper()
	// A socket's path must be short.
	dir, err := os.MkdirTemp("", "agent")
	h.Must(t, err)
	socket, key := filepath.Join(dir, "socket"), filepath.Join(dir, "key")
	agent := exec.CommandContext(context.Background(), "ssh-agent", "-D", "-a", socket)
	h.Must(t, agent.Start())
	t.Cleanup(func() {
		h.Must(t, agent.Process.Kill())
		_ = agent.Wait() // It was killed.
		h.Must(t, os.RemoveAll(dir))
	})
	t.Setenv("SSH_AUTH_SOCK", socket)
	run := func(args ...string) error {
		_, err := host.Output(exec.CommandContext(t.Context(), args[0], args[1:]...))
		return err
	}
	h.Must(t, run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key))
	h.Eventually(t, func() error { return run("ssh-add", "-q", key) })
	h.Must(t, os.Remove(key))
	return strings.TrimSpace(string(host.Content(key + ".pub")))
}

// Configure adds to the operator's file for ssh.
func (s *Site) Configure(t *testing.T, text string) {
	t.Helper()
	h.Must(t, os.WriteFile(s.Config, append([]byte(text+"\n"), host.Content(s.Config)...), 0o600))
}

// On runs a script that must succeed at a host's console.
func (s *Site) On(t *testing.T, name, script string) string {
	t.Helper()
	out, err := s.Sh(t.Context(), s.Hosts[name].ID, script)
	h.Must(t, err)
	return out
}

// Flags are those that name the hosts on lines, and the operator's file for ssh.
func (s *Site) Flags(t *testing.T, lines ...string) []string {
	t.Helper()
	return []string{"--ssh-config", s.Config, "--hosts", h.File(t, "hosts", strings.Join(lines, "\n"))}
}

// inventory leaves out what a host changes by itself, and what the packages do.
const inventory = `{
find /etc /opt /usr/local /usr/libexec /home /root /var/lib /var/log /var/tmp /tmp /run -xdev -maxdepth 4 2>/dev/null |
	grep -Ev '^/(var/lib/(apt|dpkg|sudo|systemd)|var/log/(journal|apt|[a-z]*\.log)|run/(shield|mount|netns$|systemd|log|sudo|user|udev|lock|motd|xtables)|etc/(alternatives|ld.so)|home/.*sudo_as|(var/)?tmp/systemd-private)'
ip -o link | cut -d: -f2; ip -4 route show table all; ip -4 rule
nft list ruleset | grep -Ev '^table|^\s*(chain (INPUT|OUTPUT|FORWARD|PREROUTING|POSTROUTING) |type .* policy accept|\}|$)' || true
findmnt -rno TARGET | grep -v ^/run/user
systemctl list-units --plain --no-legend --type=service,slice --state=active,failed | cut -d' ' -f1 | grep -Ev '^(user|ssh|systemd|dbus)'
ps -eo comm= | grep -E 'agent|kube|containerd|pause|etcd|ceph' || true
} | sort -u`

// Inventory lists a host's files, links, routes, rules, mounts, services and processes.
func (s *Site) Inventory(t *testing.T, name string) []string {
	t.Helper()
	return strings.Split(s.On(t, name, inventory), "\n")
}
