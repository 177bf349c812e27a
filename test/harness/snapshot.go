package harness

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

// Snapshot is the state of nodes, such that every write and every restart shows.
type Snapshot map[string]NodeState

// NodeState has each managed file's identity by its path, and each component's process by its name.
type NodeState struct{ Files, Processes map[string]string }

const snapshotScript = `
find /etc/kubernetes /etc/containerd /etc/coven /etc/cni /etc/systemd/system /var/lib/kubelet/config.yaml /var/lib/kubelet/pki \
	/opt/coven/bin /opt/cni/bin -type f ! -name '.*' -printf 'F %p %i:%T@\n'
for s in containerd kubelet coven-api-proxy; do echo P $s $(systemctl show --value -p MainPID $s); done
for c in etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy coredns toolbox; do echo P $c $(pidof $c | tr ' ' ,) .; done`

// Snapshot looks at the units' machines.
func (m *Model) Snapshot(t *testing.T, units ...string) Snapshot {
	t.Helper()
	s := Snapshot{}
	for _, unit := range units {
		s[unit] = NodeState{map[string]string{}, map[string]string{}}
		for line := range strings.Lines(m.Sh(t, unit, snapshotScript)) {
			if f := strings.Fields(line); f[0] == "F" {
				s[unit].Files[f[1]] = f[2]
			} else {
				s[unit].Processes[f[1]] = f[2]
			}
		}
	}
	return s
}

// Again looks at the same units.
func (s Snapshot) Again(t *testing.T, m *Model) Snapshot {
	t.Helper()
	return m.Snapshot(t, slices.Sorted(maps.Keys(s))...)
}

func differing(a, b map[string]string) (keys []string) {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(key string) bool { return a[key] == b[key] })
}

// Since lists the files that were written or removed, and the components that restarted.
func (n NodeState) Since(old NodeState) (files, restarts []string) {
	return differing(old.Files, n.Files), differing(old.Processes, n.Processes)
}

// Untouched wants no file written and nothing restarted on the units; on all, if none is named.
func (s Snapshot) Untouched(t *testing.T, m *Model, units ...string) {
	t.Helper()
	if units == nil {
		units = slices.Sorted(maps.Keys(s))
	}
	for unit, now := range m.Snapshot(t, units...) {
		if files, restarts := now.Since(s[unit]); len(files)+len(restarts) > 0 {
			t.Fatalf("%s wrote %v and restarted %v", unit, files, restarts)
		}
	}
}
