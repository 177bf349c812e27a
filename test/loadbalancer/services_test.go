//go:build cluster

package loadbalancer

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/payload"
	h "coven/test/harness"
	"coven/test/hosts"
)

const (
	option = "load-balancer-addresses"
	// failoverLimit is below the time that Kubernetes takes to miss a node. The test prints what it measures.
	failoverLimit = 30 * time.Second

	bundle = `
applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 2}
  e2e: {charm: coven-e2e, num_units: 1}
relations: [[master, worker], [master, e2e]]
`
)

// serve runs a pod on each of some nodes, behind a LoadBalancer Service.
func serve(t *testing.T, m *h.Model, name, policy string, nodes ...string) {
	t.Helper()
	for _, node := range nodes {
		m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s-%[2]s, labels: {app: %[1]s}},
  spec: {nodeName: %[2]s, containers: [{name: main, image: %[3]q, imagePullPolicy: Never}]}}`, name, node, payload.ToolboxImage))
	}
	expose(t, m, name, name, policy)
}

func expose(t *testing.T, m *h.Model, name, app, policy string) {
	t.Helper()
	m.Apply(t, fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: %s}
spec: {type: LoadBalancer, selector: {app: %s}, externalTrafficPolicy: %s, ipFamilyPolicy: PreferDualStack, ports: [{port: 80, targetPort: 8080}]}`, name, app, policy))
}

func awaitAddresses(t *testing.T, m *h.Model, name string) (addresses []netip.Addr) {
	t.Helper()
	h.Eventually(t, func() error {
		s, err := m.Kube(t).CoreV1().Services("default").Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			addresses = append(addresses, netip.MustParseAddr(ingress.IP))
		}
		if addresses == nil {
			return errors.New("no address for Service " + name)
		}
		return nil
	})
	return addresses
}

func url(address netip.Addr) string { return "http://" + netip.AddrPortFrom(address, 80).String() }

// announcer returns the unit whose MAC address the host has for an address, once that answers.
func announcer(t *testing.T, m *h.Model, address netip.Addr) string {
	t.Helper()
	h.Eventually(t, func() error { return call(t.Context(), new(http.Transport), url(address)) })
	mac := m.Sh(t, "e2e/0", fmt.Sprintf("ip neigh flush %s; curl -fsS -o /dev/null --max-time 5 %s; ip neigh show %[1]s | grep -o 'lladdr [^ ]*'", address, url(address)))
	for _, unit := range []string{"master/0", "worker/0", "worker/1"} {
		if strings.HasSuffix(mac, m.Sh(t, unit, "cat /sys/class/net/eth0/address")) {
			return unit
		}
	}
	t.Fatalf("no node has %s", mac)
	return ""
}

func TestServices(t *testing.T) {
	file, flags := h.File(t, "bundle.yaml", bundle), []string{"--overlay", h.Bundle("dual-stack"), h.OnlyAddons(t, "metallb"), "--timeout=2m"}
	m := h.Deploy(t, file, flags...)
	step := func(name string, f func(*testing.T, *h.Model)) {
		if !t.Run(name, func(t *testing.T) { f(t, m) }) {
			t.Log(m.Try(nil, "kubectl", "--", "-n", "metallb-system", "logs", "-l", "app=metallb", "--prefix", "--tail=25").Output())
		}
	}
	serve(t, m, "local", "Local", "worker-0", "worker-1")
	serve(t, m, "web", "Cluster", "master-0")

	step("GetAddressesWithNothingSet", func(t *testing.T, m *h.Model) {
		addresses := awaitAddresses(t, m, "web")
		h.Equal(t, "families", len(addresses), 2)
		for _, address := range addresses {
			t.Logf("%s answered after %s", address, h.Eventually(t, func() error { return call(t.Context(), new(http.Transport), url(address)) }))
		}
	})
	step("TheSameBundleChangesNothing", func(t *testing.T, m *h.Model) {
		again := m.Try(nil, append([]string{"deploy", file}, flags...)...)
		h.Must(t, again.Err())
		h.Contains(t, again.Output(), "matches the bundle")
		h.Equal(t, "the deploy names the option", strings.Contains(again.Output(), option), false)
		h.Equal(t, "the export names the option", strings.Contains(m.Run(t, "export-bundle"), option), false)
	})
	step("BadPoolsAreRefused", func(t *testing.T, m *h.Model) {
		h.Contains(t, m.Fail(t, 1, "config", "master", option+"="+m.Machines().Subnets()[0].String(), "--no-prompt"), "the address of")
		h.Contains(t, m.Fail(t, 1, "config", "master", option+"=10.1.2.0/28", "--no-prompt"), "overlaps pod-cidr")
	})
	step("TheActionChecksIt", func(t *testing.T, m *h.Model) {
		r := m.Try(nil, "run", "e2e/0", "test")
		h.Must(t, r.Err())
		h.Contains(t, r.Output(), "load-balancer: passed")
	})
	step("AnotherNodeTakesOver", anotherNodeTakesOver)
	step("ShrinkingNeedsAYes", shrinkingNeedsAYes)
	step("ARouterLearnsThemByBGP", routerLearnsThem)
	step("TurningItOffAndOn", turningItOffAndOn)
}

func anotherNodeTakesOver(t *testing.T, m *h.Model) {
	local := awaitAddresses(t, m, "local")[0]
	victim := announcer(t, m, local)
	calls := map[string]*traffic{"with the policy Local": startTraffic(t, new(http.Transport), url(local))}
	// MetalLB picks a node by a hash of the address. The pod of these Services is on the master.
	for i := 0; len(calls) < 3; i++ {
		name := fmt.Sprint("more", i)
		expose(t, m, name, "web", "Cluster")
		if addresses := awaitAddresses(t, m, name); announcer(t, m, addresses[0]) == victim {
			calls["with the policy Cluster"] = startTraffic(t, new(http.Transport), url(addresses[0]))
			calls["over IPv6"] = startTraffic(t, new(http.Transport), url(addresses[1]))
		}
		defer m.Kubectl(t, "delete", "service", name)
	}
	m.Run(t, "machine", "kill", victim)
	for name, c := range calls {
		pause := c.longestPause(t)
		if t.Logf("killing %s paused traffic %s for %s", victim, name, pause); pause > failoverLimit {
			t.Errorf("that is over %s", failoverLimit)
		}
	}
	m.Run(t, "machine", "start", victim)
	m.Settle(t)
}

func shrinkingNeedsAYes(t *testing.T, m *h.Model) {
	web, local := awaitAddresses(t, m, "web")[0], awaitAddresses(t, m, "local")[0]
	refusal := m.Fail(t, 1, "config", "master", option+"="+web.String())
	h.Contains(t, refusal, fmt.Sprintf("take the address %s from Service default/local", local), "--no-prompt")
	h.Equal(t, "the address that stays is named", strings.Contains(refusal, web.String()+" from"), false)
	m.Kubectl(t, "delete", "service", "local")
	m.Run(t, "config", "master", option+"="+web.String(), "--no-prompt")
	h.Eventually(t, func() error { return call(t.Context(), new(http.Transport), url(web)) })

	expose(t, m, "local", "local", "Local")
	awaitWarning(t, m, "MetalLB gives LoadBalancer Service default/local no address", option)
	m.Run(t, "config", "master", option+"="+web.String()+",198.51.100.8/30")
	h.Equal(t, "its address", awaitAddresses(t, m, "local")[0].String(), "198.51.100.8")
}

func awaitWarning(t *testing.T, m *h.Model, parts ...string) {
	t.Helper()
	h.Eventually(t, func() error { return h.Has(fmt.Sprint(m.Unit(t, "master/0").Conditions), parts...) })
}

// routerLearnsThem makes the e2e machine a router. It has no other way to the address, which is off the link.
func routerLearnsThem(t *testing.T, m *h.Model) {
	const password = "between-router-and-nodes"
	packages, err := hosts.RouterPackages(t.Context())
	h.Must(t, err)
	h.Must(t, m.Machines().OfferPackages(t.Context(), packages))
	router := m.Unit(t, "e2e/0").Address
	config := fmt.Sprintf("router id %s;\nprotocol device {}\nprotocol kernel { ipv4 { export all; }; }\n", router)
	for _, unit := range []string{"master/0", "worker/0", "worker/1"} {
		config += fmt.Sprintf("protocol bgp { local as 64512; neighbor %s as 64513; passive; password %q; ipv4 { import all; export none; }; }\n", m.Unit(t, unit).Address, password)
	}
	h.Must(t, m.Try(strings.NewReader(config), h.Exec("e2e/0", "sh", "-ec",
		"cat >/root/bird.conf; apt-get -qq update; DEBIAN_FRONTEND=noninteractive apt-get -qq install bird2; cp /root/bird.conf /etc/bird/bird.conf; systemctl restart bird")...).Err())

	peer := fmt.Sprintf("load-balancer-bgp-peers=[{address: %s, asn: 64512, local-asn: 64513, ", router)
	refusal := m.Fail(t, 1, "config", "master", peer+"password: "+password+"}]")
	h.Contains(t, refusal, "password-secret")
	h.Equal(t, "the refusal has the password", strings.Contains(refusal, password), false)
	m.Run(t, "config", "master", peer+"password-secret: router}]")
	awaitWarning(t, m, "MetalLB refuses its configuration", "secret")
	m.Kubectl(t, "-n", "metallb-system", "create", "secret", "generic", "router", "--type=kubernetes.io/basic-auth", "--from-file=password="+h.File(t, "password", password))
	h.Eventually(t, func() error {
		return m.TrySh("e2e/0", "birdc show protocols; ip route show 198.51.100.8 proto bird | grep via; curl -fsS --max-time 2 http://198.51.100.8").Err()
	})
	t.Log(m.Sh(t, "e2e/0", "birdc show protocols; birdc show route"))
}

func turningItOffAndOn(t *testing.T, m *h.Model) {
	off := []string{"config", "master", option + "=", "load-balancer-bgp-peers="}
	h.Contains(t, m.Fail(t, 1, off...), "delete metallb", "from Service default/web")
	m.Run(t, append(off, "--no-prompt")...)
	m.Kubectl(t, "expose", "pod", "web-master-0", "--name", "late", "--type", "LoadBalancer", "--port", "80", "--target-port", "8080",
		"--overrides", `{"spec": {"externalTrafficPolicy": "Local"}}`)
	awaitWarning(t, m, "nothing gives LoadBalancer Service", "set the masters' option "+option)
	h.Equal(t, "what is left of MetalLB", m.Kubectl(t, "-n", "metallb-system", "get", "deployments,daemonsets", "-o", "name"), "")
	m.Kubectl(t, "-n", "metallb-system", "get", "secret", "router")
	m.Run(t, "config", "master", fmt.Sprintf("%s=%s-%s", option, inSubnet(m, 100), inSubnet(m, 109)))
	startTraffic(t, new(http.Transport), url(awaitAddresses(t, m, "late")[0]))
}
