//go:build cluster

package ceph

import (
	"os"
	"path/filepath"
	"testing"

	"coven/shared/host"
	"coven/shared/storage"
	h "coven/test/harness"
)

// refreshWith refreshes from a copy of bin/ that has another driver.
func refreshWith(t *testing.T, m *h.Model, driver []byte, args ...string) (string, error) {
	t.Helper()
	dir := t.TempDir()
	h.Must(t, os.CopyFS(dir, os.DirFS(filepath.Join(h.Top, "bin"))))
	h.Must(t, host.File{Path: filepath.Join(dir, storage.Program), Data: driver, Mode: 0o755}.Write())
	cmd := m.Command(t.Context(), append([]string{"refresh"}, args...)...)
	cmd.Path = filepath.Join(dir, "coven")
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	return string(out), err
}

// refreshesDriver needs the pods that outlivesRestarts leaves.
func refreshesDriver(t *testing.T, m *h.Model) {
	runs := func(services string) string { return m.Sh(t, "worker/0", "systemctl show -p InvocationID "+services) }
	const others = "coven-worker coven-api-proxy containerd kubelet"
	driver, rest := runs(storage.NodeService), runs(others)
	m.Run(t, "refresh")
	h.Equal(t, "the same driver's run", runs(storage.NodeService), driver)

	out, err := refreshWith(t, m, []byte("#!/bin/sh\n[ \"$1\" = --help ] || { echo 'ERROR it has a flaw' >&2; exit 1; }\n"), "worker/0", "--timeout", "20s")
	h.Equal(t, "a broken driver fails the command", err != nil, true)
	h.Contains(t, out, "it has a flaw", "The old one is back, and runs")

	driver = runs(storage.NodeService)
	newer := append(host.Content(filepath.Join(h.Top, "bin", storage.Program)), "newer"...)
	out, err = refreshWith(t, m, newer, "master/0", "worker/0")
	h.Must(t, err)
	h.Contains(t, out, "which restarted "+storage.ControllerService+" and "+storage.NodeService, "which restarted "+storage.NodeService)
	h.Equal(t, "the driver restarted", runs(storage.NodeService) != driver, true)
	h.Equal(t, "the other services' runs", runs(others), rest)
	awaitWrites(t, m, "block", "files")
	m.Settle(t)
}
