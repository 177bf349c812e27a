//go:build cluster

package rotation

import (
	"strings"
	"testing"
	"time"

	"coven/shared/pki"
	h "coven/test/harness"
)

func TestAuthoritiesRenewThemselves(t *testing.T) {
	m := h.Deploy(t, small(t, 1, "authority-lifetime: 10m"), h.OnlyAddons(t))
	ends := func(name string) time.Time {
		cert, err := pki.Parse(m.Sh(t, "master/0", "cat /etc/kubernetes/pki/"+name+".crt"))
		h.Must(t, err)
		return cert.NotAfter
	}
	first := ends("ca")
	m.Run(t, "config", "master", "authority-lifetime=1000h")
	pod, old := m.Pod(t, "stays", "worker-0"), m.Kube(t)

	time.Sleep(time.Until(first) - 200*time.Second)
	h.Eventually(t, func() error { return h.Has(m.Run(t, "status"), "renewing") })
	h.Eventually(t, func() error {
		return h.Is("the new certificate signs", strings.Contains(m.Run(t, "status"), "(reissue)"), true)
	})
	if time.Until(first) > 5*time.Second {
		_, err := old.Discovery().ServerVersion()
		h.Must(t, err)
	} else {
		t.Errorf("the authority was not renewed until %s before its end", time.Until(first))
	}
	awaitStage(t, m, "")

	time.Sleep(time.Until(first))
	for _, name := range []string{"ca", "etcd/ca", "front-proxy-ca"} {
		if left := time.Until(ends(name)); left < 999*time.Hour {
			t.Errorf("%s ends in %s", name, left)
		}
	}
	m.Settle(t)
	m.NewKube(t)
	h.Contains(t, workloads(t, m), pod.Status.ContainerStatuses[0].ContainerID+" 0")
	// Open connections would hide that a client can make no new one.
	m.Run(t, "run", "master/0", "restart")
	resolvesANewService(t, m, "stays")
}
