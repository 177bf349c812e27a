//go:build cluster

package loadbalancer

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	h "coven/test/harness"
)

// moveLimit only tells a move from none. The test prints how long each took.
const moveLimit = 20 * time.Second

var masters = []string{"master/0", "master/1", "master/2"}

// virtualAPI is a model whose masters hold an address, as a client on the host sees it.
type virtualAPI struct {
	*h.Model
	address   string
	transport *http.Transport
}

func openVirtualAPI(t *testing.T, m *h.Model, address string) virtualAPI {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(m.Run(t, "kubeconfig")))
	h.Must(t, err)
	h.Equal(t, "the kubeconfig's server", config.Host, "https://"+address+":6443")
	h.Equal(t, "the name that it expects in the certificate", config.ServerName, "")
	tls, err := rest.TLSConfigFor(config)
	h.Must(t, err)
	return virtualAPI{m, address, &http.Transport{TLSClientConfig: tls}}
}

func (v virtualAPI) traffic(t *testing.T) *traffic {
	t.Helper()
	return startTraffic(t, v.transport, "https://"+v.address+":6443/version")
}

// holder waits until one of the units has the address.
func (v virtualAPI) holder(t *testing.T, units ...string) (holder string) {
	t.Helper()
	h.Eventually(t, func() error {
		for _, holder = range units {
			if v.TrySh(holder, "ip -4 -o address | grep -F ' "+v.address+"/32 '").Code == 0 {
				return nil
			}
		}
		return fmt.Errorf("none of %v has %s", units, v.address)
	})
	return holder
}

func others(unit string) []string {
	return slices.DeleteFunc(slices.Clone(masters), func(other string) bool { return other == unit })
}

func TestAPIAddress(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", "applications: {master: {charm: coven-master, num_units: 1}}"), h.OnlyAddons(t))
	address := inSubnet(m, 3).String()

	h.Contains(t, m.Fail(t, 1, "config", "master", "api-vip="+inSubnet(m, 2).String()), "the address of master/0")
	before := m.Containers(t, "master/0")
	h.Contains(t, m.Fail(t, 1, "config", "master", "api-vip=192.0.2.10"), "is on no master's link")
	h.Contains(t, m.Fail(t, 1, "config", "master", "api-vip="+inSubnet(m, 1).String()), "is in use: the machine with MAC address")
	h.Equal(t, "containers", m.Containers(t, "master/0"), before)

	// The next machine would have got this address.
	m.Run(t, "config", "master", "api-vip="+address)
	v := openVirtualAPI(t, m, address)
	h.Must(t, call(t.Context(), v.transport, "https://"+address+":6443/version"))
	h.Contains(t, m.Run(t, "run", "master/0", "get-kubeconfig"), "https://"+address+":6443")
	m.AwaitMessage(t, "master/0", "holds api-vip")
	m.Run(t, "add-unit", "master", "-n", "2")
	for _, unit := range masters {
		m.Sh(t, unit, "systemd-run --unit addresses -p StandardOutput=file:/run/addresses ip -oneline -tshort monitor address")
	}

	t.Run("IsNoMachinesOwn", v.isNoMachinesOwn)
	t.Run("OutlivesEveryAgentAndAFullEtcd", v.outlivesAgents)
	onHolder := func(script string) func(*testing.T, string) {
		return func(t *testing.T, unit string) { m.Sh(t, unit, script) }
	}
	machine := func(action string) func(*testing.T, string) {
		return func(t *testing.T, unit string) { m.Run(t, "machine", action, unit) }
	}
	t.Run("LeavesAStoppedService", v.moves(onHolder("systemctl stop coven-api-vip"), onHolder("systemctl start coven-api-vip")))
	t.Run("OutlivesAKilledService", func(t *testing.T) {
		calls := v.traffic(t)
		m.Sh(t, v.holder(t, masters...), "systemctl kill -s KILL coven-api-vip; sleep 4")
		t.Logf("the API paused for %s", calls.longestPause(t))
	})
	t.Run("LeavesAFrozenService", v.moves(onHolder("systemctl kill -s STOP coven-api-vip"), onHolder("systemctl kill -s CONT coven-api-vip")))
	t.Run("LeavesAFrozenAPIServer", v.moves(onHolder("kill -STOP $(pidof kube-apiserver)"), onHolder("kill -CONT $(pidof kube-apiserver)")))
	t.Run("LeavesAnIsolatedMaster", v.moves(machine("isolate"), machine("heal")))
	t.Run("WasNeverHeldByTwo", v.wasNeverHeldByTwo)
	t.Run("LeavesADeadLeaderOfEtcd", v.moves(func(t *testing.T, unit string) {
		m.Sh(t, unit, `id=$(etcdctl member list | grep -F ' `+h.Node(unit)+`,' | cut -d, -f1)
			ETCDCTL_ENDPOINTS=$(etcdctl member list | cut -d, -f5 | tr -d ' ' | paste -sd,) etcdctl move-leader $id`)
		m.Run(t, "machine", "kill", unit)
	}, machine("start")))
	for _, unit := range masters {
		m.Sh(t, unit, "systemctl start coven-master")
	}
	m.Settle(t)

	h.Contains(t, m.Fail(t, 1, "config", "master", "api-vip="), "stop serving the API at api-vip "+address)
	t.Run("LeavesARemovedMaster", func(t *testing.T) {
		calls := v.traffic(t)
		m.Run(t, "remove-unit", v.holder(t, masters...), "--no-prompt")
		t.Logf("the API paused for %s", calls.longestPause(t))
	})
	t.Run("GoesWithTheOption", func(t *testing.T) {
		m.Run(t, "config", "master", "api-vip=", "--no-prompt")
		for _, unit := range m.Units(t, "master") {
			h.Equal(t, "what is left on "+unit, m.Sh(t, unit, "{ ip -4 -o address; systemctl list-unit-files; } | grep -F -e ' "+address+"/' -e coven-api-vip || true"), "")
		}
	})
}

func (v virtualAPI) isNoMachinesOwn(t *testing.T) {
	for _, object := range []string{"nodes", "endpointslices", "pods"} {
		if text := v.Kubectl(t, "get", object, "-A", "-o", "json"); strings.Contains(text, `"`+v.address+`"`) {
			t.Errorf("the %s name %s:\n%s", object, v.address, text)
		}
	}
	holder := v.holder(t, masters...)
	h.Contains(t, v.Sh(t, holder, "ip route get "+inSubnet(v.Model, 1).String()), fmt.Sprint("src ", v.Unit(t, holder).Address, " "))
}

// outlivesAgents leaves the agents stopped, so the later steps show that the address also moves without them.
func (v virtualAPI) outlivesAgents(t *testing.T) {
	holder, calls := v.holder(t, masters...), v.traffic(t)
	for _, unit := range masters {
		v.Sh(t, unit, "systemctl kill -s KILL coven-master; systemctl stop coven-master")
	}
	v.Sh(t, holder, `cd /etc/kubernetes/pki/etcd; curl -fsS --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key \
		-d '{"action": "ACTIVATE", "alarm": "NOSPACE", "memberID": "1"}' https://127.0.0.1:2379/v3/maintenance/alarm`)
	h.Contains(t, v.TrySh(holder, "etcdctl put /test full").Output(), "database space exceeded")
	// This is twice the time after which another master would take over.
	time.Sleep(8 * time.Second)
	h.Equal(t, "the holder", v.holder(t, masters...), holder)
	v.Sh(t, holder, "etcdctl alarm disarm")
	t.Logf("with no agent and a full etcd, the longest pause was %s", calls.longestPause(t))
	h.Equal(t, "the holder once etcd takes writes again", v.holder(t, masters...), holder)
}

// moves returns a test that the address leaves its holder after a fault, and does not come back when that is mended.
func (v virtualAPI) moves(fault, mend func(t *testing.T, unit string)) func(*testing.T) {
	return func(t *testing.T) {
		for _, unit := range masters {
			h.Eventually(t, func() error { return v.TrySh(unit, "curl -fsSk --max-time 2 https://127.0.0.1:6443/readyz").Err() })
		}
		calls, old := v.traffic(t), v.holder(t, masters...)
		fault(t, old)
		defer mend(t, old)
		next := v.holder(t, others(old)...)
		pause := calls.longestPause(t)
		if t.Logf("moved from %s to %s, and the API paused for %s", old, next, pause); pause > moveLimit {
			t.Errorf("that is over %s", moveLimit)
		}
	}
}

// wasNeverHeldByTwo replays what the masters' kernels reported. Local machines share one clock.
func (v virtualAPI) wasNeverHeldByTwo(t *testing.T) {
	type event struct {
		at, unit string
		added    bool
	}
	var events []event
	for _, unit := range masters {
		for line := range strings.Lines(v.Sh(t, unit, "grep -F ' "+v.address+"/32 ' /run/addresses || true")) {
			events = append(events, event{strings.Fields(line)[0], unit, !strings.Contains(line, "Deleted")})
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return strings.Compare(a.at, b.at) })
	holder, moves := "", 0
	for _, e := range events {
		switch {
		case !e.added && e.unit == holder:
			holder = ""
			moves++
		case e.added && holder != "" && holder != e.unit:
			t.Fatalf("at %s %s took the address from %s, which still had it", e.at, e.unit, holder)
		case e.added:
			holder = e.unit
		}
	}
	if t.Logf("%d events, with %d losses of the address", len(events), moves); moves < 4 {
		t.Error("the log lacks some of the moves")
	}
}

func TestVirtualAddressesMoveToANewModel(t *testing.T) {
	m := h.Deploy(t, h.Bundle("single"), h.OnlyAddons(t, "metallb"))
	m.Run(t, "config", "master", "api-vip="+inSubnet(m, 250).String())
	serve(t, m, "web", "Cluster", "master-0")
	awaitAddresses(t, m, "web")
	backup, passphrase := filepath.Join(t.TempDir(), "backup"), "--passphrase-file="+h.File(t, "passphrase", "correct horse battery staple")
	m.Run(t, "backup", "-o", backup, passphrase)

	// The first model keeps its subnet, so the second gets another.
	m.Run(t, "machine", "kill", "master/0")
	restored := h.New(t)
	r := restored.Try(nil, "restore", backup, passphrase)
	h.Must(t, r.Err())
	h.Contains(t, r.Output(), "option api-vip is "+inSubnet(restored, 250).String(), "option load-balancer-addresses is "+inSubnet(restored, 200).String())
	openVirtualAPI(t, restored, inSubnet(restored, 250).String()).traffic(t)
	serve(t, restored, "next", "Cluster", h.Node(restored.Units(t, "master")[0]))
	startTraffic(t, new(http.Transport), url(awaitAddresses(t, restored, "next")[0]))
	h.Eventually(t, func() error {
		return h.Is("the old Service has an address of the new subnet", restored.Machines().Subnets()[0].Contains(awaitAddresses(t, restored, "web")[0]), true)
	})
}
