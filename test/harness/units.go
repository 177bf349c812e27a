package harness

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/cli/status"
	"coven/shared/health"
	"coven/shared/ledger"
)

// Status runs "coven status".
func (m *Model) Status(t *testing.T) (r status.Report) {
	t.Helper()
	Must(t, json.Unmarshal([]byte(m.Run(t, "status", "--format", "json")), &r))
	return r
}

// Unit is a unit's part of the status.
func (m *Model) Unit(t *testing.T, name string) status.Unit {
	t.Helper()
	return m.Status(t).Applications[ledger.Unit(name).App()].Units[ledger.Unit(name)]
}

// Units lists an application's units in order.
func (m *Model) Units(t *testing.T, app string) (names []string) {
	t.Helper()
	for _, u := range slices.SortedFunc(maps.Keys(m.Status(t).Applications[app].Units), ledger.Unit.Compare) {
		names = append(names, string(u))
	}
	return names
}

// Leader waits for a master to lead, and returns it.
func (m *Model) Leader(t *testing.T) (leader string) {
	t.Helper()
	Eventually(t, func() error {
		for name, u := range m.Status(t).Applications["master"].Units {
			if u.Leader {
				leader = string(name)
				return nil
			}
		}
		return fmt.Errorf("no master leads")
	})
	return leader
}

// AwaitMessage waits until a unit's status has each of parts.
func (m *Model) AwaitMessage(t *testing.T, unit string, parts ...string) {
	t.Helper()
	Eventually(t, func() error {
		u := m.Unit(t, unit)
		return Has(u.Agent.Current+" "+u.Workload.Current+" "+u.Workload.Message, parts...)
	})
}

// AwaitCondition waits until a unit has a condition.
func (m *Model) AwaitCondition(t *testing.T, unit string, code health.Code) {
	t.Helper()
	Eventually(t, func() error {
		if conditions := m.Unit(t, unit).Conditions; !conditions.Has(code) {
			return fmt.Errorf("%s has no condition %s, but %+v", unit, code, conditions)
		}
		return nil
	})
}

// Node is the name of a local unit's node.
func Node(unit string) string { return strings.ReplaceAll(unit, "/", "-") }

// Machines is the model's provider, for work that no command offers.
func (m *Model) Machines() *local.Provider {
	return local.Open(local.Config{Model: "default", Dir: filepath.Join(m.Dir(), "local"), Offline: true})
}

// NewMachine makes an empty machine, as an operator would have one at hand. Its
// number must be far above those that the model gives out.
func (m *Model) NewMachine(t *testing.T, id, hostname string) provider.Machine {
	t.Helper()
	machine, err := m.Machines().Create(t.Context(), provider.Request{ID: id, Hostname: hostname}, local.Preload{})
	Must(t, err)
	return machine
}

// Exec is the arguments that run a program on a unit, or on a machine by its number.
func Exec(target string, args ...string) []string {
	flag := "--machine"
	if strings.Contains(target, "/") {
		flag = "--unit"
	}
	return append([]string{"exec", flag, target, "--"}, args...)
}

// TrySh runs a script on a unit or a machine.
func (m *Model) TrySh(target, script string) Result {
	return m.Try(nil, Exec(target, "sh", "-ec", script)...)
}

// Sh runs a script that must succeed, and returns its standard output.
func (m *Model) Sh(t *testing.T, target, script string) string {
	t.Helper()
	return m.Run(t, Exec(target, "sh", "-ec", script)...)
}

// Etcd is a master's view of etcd.
type Etcd struct {
	Header struct {
		Cluster string `json:"cluster_id"`
	}
	Members []struct {
		Name      string
		PeerURLs  []string
		IsLearner bool
	}
}

// Names lists the members, with "learner" for each that has no vote.
func (e Etcd) Names() string {
	var names []string
	for _, member := range e.Members {
		if member.IsLearner {
			member.Name = "learner"
		}
		names = append(names, member.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

// TryEtcd asks a master's own etcd member, with no part for Coven's code.
func (m *Model) TryEtcd(master string) (e Etcd, err error) {
	r := m.TrySh(master, `cd /etc/kubernetes/pki/etcd; curl -fsS --max-time 3 --cacert ca.crt --cert healthcheck-client.crt \
		--key healthcheck-client.key -d {} https://127.0.0.1:2379/v3/cluster/member/list`)
	if r.Code != 0 {
		return e, r.Err()
	}
	return e, json.Unmarshal([]byte(r.Stdout), &e)
}

// Etcd is TryEtcd for a member that must answer.
func (m *Model) Etcd(t *testing.T, master string) Etcd {
	t.Helper()
	e, err := m.TryEtcd(master)
	Must(t, err)
	return e
}

// Secrets is a digest of the authorities and the service-account key on a master.
func (m *Model) Secrets(t *testing.T, master string) string {
	t.Helper()
	return m.Sh(t, master, "cd /etc/kubernetes/pki; cat ca.crt ca.key etcd/ca.crt front-proxy-ca.crt sa.key | sha256sum")
}

// Gateway is the host's address on the model's network.
func (m *Model) Gateway(t *testing.T) string {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", net.JoinHostPort(fmt.Sprint(m.Unit(t, "master/0").Address), "6443"))
	Must(t, err)
	defer conn.Close()
	return conn.LocalAddr().(*net.TCPAddr).IP.String()
}
