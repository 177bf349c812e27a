//go:build cluster

package ceph

import (
	"strings"
	"testing"

	"coven/shared/storage"
	h "coven/test/harness"
)

func stopsClientsBeforeCeph(t *testing.T, m *h.Model) {
	claim(t, m, "database", storage.ClassExt4, "ReadWriteOnce")
	start(t, m, "database", "worker-0", "database")
	awaitReady(t, m, "database")
	volume, _ := handleOf(t, m, "database")
	ceph := m.Unit(t, "ceph/0").Machine
	// Nothing syncs this, so it reaches Ceph only as the worker shuts down.
	sum := m.Sh(t, "worker/0", "cd /var/lib/kubelet/pods/*/volumes/kubernetes.io~csi/"+volume+"/mount; head -c 8M /dev/urandom >table; sha256sum <table | cut -c-64")

	r := m.Try(nil, "machine", "stop", "--all")
	h.Must(t, r.Err())
	lines := strings.Split(strings.TrimSpace(r.Stderr), "\n")
	h.Contains(t, lines[len(lines)-1], "machine "+ceph)
	m.Run(t, "machine", "start", "--all")
	h.Eventually(t, func() error {
		return h.Has(m.Try(nil, "kubectl", "--", "exec", "database", "--", "/toolbox", "sum", "/data/table").Output(), sum)
	})
	m.Settle(t)
	deleteAll(t, m, "")
}
