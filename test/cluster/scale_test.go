//go:build cluster

package cluster

import (
	"strings"
	"testing"
	"time"

	"coven/shared/payload"
	h "coven/test/harness"
)

const loadedImage = "example.invalid/loaded:v1"

func addsWorkers(t *testing.T, m *h.Model) {
	h.Contains(t, m.Fail(t, 1, "load-image", h.File(t, "junk.tar", "not an archive")), "cannot import the archive")
	archive := m.Try(nil, h.Exec("master/0", "sh", "-ec", `exec 3>&1 >&2
		ctr -n scratch images import --local /opt/coven/payloads/*/images/toolbox.tar
		ctr -n scratch images tag `+payload.ToolboxImage+` `+loadedImage+`
		ctr -n scratch images export --local /tmp/loaded.tar `+loadedImage+`
		cat /tmp/loaded.tar >&3`)...)
	h.Must(t, archive.Err())
	path := h.File(t, "my image.tar", archive.Stdout)
	h.Contains(t, m.Run(t, "load-image", path), loadedImage)

	// Number 2 was given out before, to a unit that is gone.
	h.Equal(t, "output", m.Run(t, "add-unit", "worker", "-n", "2"), "Added worker/3, worker/4")
	h.Equal(t, "nodes", m.Nodes(t), "master-0 worker-0 worker-1 worker-3 worker-4")
	survivesCollection(t, m, "worker/4")
	m.PodOf(t, "loaded", "worker-4", loadedImage)
	passE2E(t, m)
}

// survivesCollection runs the kubelet so that it collects every image it may.
func survivesCollection(t *testing.T, m *h.Model, unit string) {
	const decoy = "example.invalid/decoy:v1"
	m.Sh(t, unit, `systemctl stop coven-worker kubelet
		mkdir /tmp/decoy; cd /tmp/decoy
		tar cf layer.tar /etc/hostname 2>/dev/null
		echo '{"architecture": "`+h.Payload.Arch+`", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:'$(sha256sum <layer.tar | cut -c-64)'"]}}' >config.json
		echo '[{"Config": "config.json", "RepoTags": ["`+decoy+`"], "Layers": ["layer.tar"]}]' >manifest.json
		tar c manifest.json config.json layer.tar | ctr -n k8s.io images import --local -
		sed -i -e '/^imageMinimumGCAge/d' -e 's/^\(  imagefs.available:\).*/\1 "99.999%"/' /var/lib/kubelet/config.yaml
		printf 'imageMinimumGCAge: 1ms\nevictionPressureTransitionPeriod: 1s\n' >>/var/lib/kubelet/config.yaml
		sed -i '0,/^evictionPressureTransitionPeriod: 0s/{//d}' /var/lib/kubelet/config.yaml
		systemctl start kubelet`)
	images := func() string { return m.Sh(t, unit, "ctr -n k8s.io images list -q") }
	h.Eventually(t, func() error { return h.Is("the unpinned image is there", strings.Contains(images(), decoy), false) })
	h.Contains(t, images(), loadedImage, payload.ToolboxImage, payload.PauseImage)
	m.Sh(t, unit, "systemctl start coven-worker")
	m.Settle(t)
	h.Eventually(t, func() error {
		return h.Is("taints", m.Kubectl(t, "get", "node", h.Node(unit), "-o", "jsonpath={.spec.taints}"), "")
	})
}

func removesWithinBudget(t *testing.T, m *h.Model) {
	subnet := m.Kubectl(t, "get", "node", "worker-3", "-o", "jsonpath={.spec.podCIDR}")
	h.Contains(t, m.Sh(t, "worker/0", "ip route"), subnet)
	m.Pod(t, "db", "worker-3")
	m.Kubectl(t, "create", "poddisruptionbudget", "keep-db", "--selector=app=db", "--min-available=1")
	out := m.Fail(t, 1, "remove-unit", "worker/3", "--no-prompt", "--timeout", "5s")
	h.Contains(t, out, "worker/3 is not removed yet", "pod default/db is held by budget default/keep-db")
	h.Equal(t, "the pod", m.Kubectl(t, "get", "pod", "db", "-o", "jsonpath={.status.phase}{.metadata.deletionTimestamp}"), "Running")

	machine := m.Unit(t, "worker/3").Machine
	m.Kubectl(t, "delete", "poddisruptionbudget", "keep-db")
	m.Run(t, "remove-unit", "worker/3", "--no-prompt")
	h.Equal(t, "nodes", m.Nodes(t), "master-0 worker-0 worker-1 worker-4")
	h.Equal(t, "its machine", m.Status(t).Machines[machine].Hostname, "")
	for _, unit := range []string{"master/0", "worker/0", "worker/1", "worker/4"} {
		h.Eventually(t, func() error {
			return h.Is(unit+" routes to it", strings.Contains(m.Sh(t, unit, "ip route show table all"), subnet), false)
		})
	}
}

func keepsRemovedOut(t *testing.T, m *h.Model) {
	machine := m.Unit(t, "worker/4").Machine
	// Without its agent, which would clean the machine, the kubelet comes back alone.
	m.Sh(t, machine, "systemctl disable --now coven-worker")
	m.Run(t, "machine", "kill", machine)
	h.Contains(t, m.Fail(t, 1, "remove-unit", "worker/4", "--no-prompt"), "worker/4 is lost", "--force")
	m.Run(t, "remove-unit", "worker/4", "--no-prompt", "--force", "--keep-machine")
	m.Run(t, "machine", "start", machine)

	h.Eventually(t, func() error {
		return h.Has(m.TrySh(machine, "journalctl -b -u kubelet -o cat").Stdout, "this unit was removed from its model")
	})
	h.Throughout(t, 3*time.Second, func() error { return h.Is("nodes", m.Nodes(t), "master-0 worker-0 worker-1") })
	self := m.Sh(t, "worker/0", "base64 /tmp/test")
	h.Must(t, m.Try(strings.NewReader(self), h.Exec(machine, "sh", "-ec", "base64 -d >/tmp/test; chmod +x /tmp/test")...).Err())
	h.Contains(t, m.Fail(t, 1, h.Exec(machine, "/tmp/test", asWorkerRole)...), "the caller was removed from its model")

	m.Sh(t, machine, "systemctl start coven-worker")
	h.Eventually(t, func() error {
		return m.TrySh(machine, "test ! -e /var/lib/coven/worker; test ! -e /etc/kubernetes; ! pgrep 'kubelet|containerd|worker-agent'").Err()
	})
	h.Equal(t, "workers", strings.Join(m.Units(t, "worker"), " "), "worker/0 worker/1")
	m.Run(t, "machine", "remove", machine)
}

func keepsLastMaster(t *testing.T, m *h.Model) {
	for _, force := range []string{"--force=false", "--force"} {
		h.Contains(t, m.Fail(t, 1, "remove-unit", "master/0", "--no-prompt", force), "cannot remove the last master")
	}
	m.Settle(t)
}
