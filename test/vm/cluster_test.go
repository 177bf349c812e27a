//go:build cluster

package vm

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"coven/cli/provider/local"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/storage"
	h "coven/test/harness"
	"coven/test/hosts"
)

const (
	vmUnit = "worker/1"
	vmNode = "worker-1"
	slow   = "20m"
	// emulated is for a node that takes minutes to start several pods at once.
	emulated = "check-timeout=600"
)

// A worker in a VM joins a master, a worker and Ceph that are enrolled over SSH.
func TestWorkerInAVM(t *testing.T) {
	s := hosts.NewSite(t, "alder", "birch", "cedar")
	cache, err := build.DefaultCache()
	h.Must(t, err)
	packages, err := local.BuildPackages(t.Context(), cache, slices.Concat(storage.ClientPackages(), storage.ServerPackages()), nil)
	h.Must(t, err)
	h.Must(t, s.OfferPackages(t.Context(), packages))
	tag, err := s.Tag()
	h.Must(t, err)
	useCephImage(t)
	t.Setenv("COVEN_QEMU_BRIDGE", "cvn"+tag)

	m := h.New(t)
	t.Cleanup(func() {
		if t.Failed() {
			logConsoles(t, m.Dir())
		}
	})
	oneWorker := h.File(t, "one.yaml", "applications: {worker: {num_units: 1, constraints: cores=2 mem=3G}}")
	m.Run(t, append([]string{"deploy", "core", "--overlay", "ceph", "--overlay", oneWorker}, s.Flags(t, "alder", "birch", "cedar")...)...)
	m.Run(t, "add-unit", "worker", "--to", "provider:qemu", "--timeout", slow)
	machine := m.Unit(t, vmUnit).Machine
	inVM := func(stdin io.Reader, args ...string) (string, error) {
		r := m.Try(stdin, h.Exec(machine, args...)...)
		return r.Stdout, r.Err()
	}

	h.Step(t, "it has a kernel of its own, with cgroup v2", m, func(t *testing.T, m *h.Model) {
		h.Equal(t, "cgroups", m.Sh(t, vmUnit, "stat -f -c %T /sys/fs/cgroup"), "cgroup2fs")
		if kernel := "uname -r"; m.Sh(t, vmUnit, kernel) == m.Sh(t, "master/0", kernel) {
			t.Error("the VM runs the host's kernel")
		}
		h.Contains(t, m.Run(t, "debug-log", "--replay", "--no-tail", "--include", vmUnit), "load the kernel module br_netfilter")
	})
	sums := map[string]string{}
	h.Step(t, "the kernel's clients mount volumes", m, func(t *testing.T, m *h.Model) {
		startKeeper(t, m)
		wantKernelMounts(t, m)
		for _, dir := range []string{"/block", "/files"} {
			sums[dir+"/data"] = m.Kubectl(t, "exec", "keeper", "--", "/toolbox", "write", dir+"/data", "1000000")
		}
	})
	h.Step(t, "the e2e action passes", m, passesE2E)
	h.Step(t, "all is well after a reboot, with swap on", m, func(t *testing.T, m *h.Model) {
		m.Sh(t, vmUnit, "fallocate -l 64M /swap; chmod 600 /swap; mkswap -q /swap; echo '/swap none swap sw' >>/etc/fstab")
		reboot(t, inVM)
		h.Eventually(t, func() error { return m.Try(nil, "wait", "--timeout", slow).Err() })
		h.Contains(t, m.Sh(t, vmUnit, "cat /proc/swaps"), "/swap")
		// The shutdown has ended the pod, and no controller makes another.
		m.Kubectl(t, "delete", "pod", "keeper")
		startKeeper(t, m)
		for file, sum := range sums {
			h.Eventually(t, func() error {
				return h.Is(file, m.Try(nil, "kubectl", "--", "exec", "keeper", "--", "/toolbox", "sum", file).Output(), sum+"\n")
			})
		}
		wantKernelMounts(t, m)
		passesE2E(t, m)
	})
	h.Step(t, "it leaves, and with a wrong clock is refused", m, func(t *testing.T, m *h.Model) {
		m.Kubectl(t, "delete", "pod", "keeper")
		m.Run(t, "remove-unit", vmUnit, "--keep-machine", "--no-prompt")
		h.Equal(t, "what is left", m.Sh(t, machine, "set +e; ls -d /dev/rbd[0-9]* /opt/coven 2>/dev/null; findmnt -nt ceph; pgrep -l 'kube|containerd'; true"), "")
		m.Sh(t, machine, "date -s '-10 min'")
		h.Contains(t, m.Fail(t, 1, "add-unit", "worker", "--to", machine), "behind this computer's", "timedatectl set-ntp true")
		m.Sh(t, machine, "date -s '+10 min'")
	})
	h.Step(t, "two local machines run inside it", m, func(t *testing.T, _ *h.Model) { twoLocalMachines(t, inVM) })
}

func startKeeper(t *testing.T, m *h.Model) {
	for name, kind := range map[string][2]string{"block": {storage.ClassXFS, "ReadWriteOnce"}, "files": {storage.ClassCephFS, "ReadWriteMany"}} {
		m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
			spec: {storageClassName: %s, accessModes: [%s], resources: {requests: {storage: 320Mi}}}}`, name, kind[0], kind[1]))
	}
	m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: keeper}, spec: {nodeSelector: {kubernetes.io/hostname: %s},
		terminationGracePeriodSeconds: 2, securityContext: {fsGroup: 2000},
		volumes: [{name: block, persistentVolumeClaim: {claimName: block}}, {name: files, persistentVolumeClaim: {claimName: files}}],
		containers: [{name: main, image: %q, command: [/toolbox, serve], volumeMounts: [{name: block, mountPath: /block}, {name: files, mountPath: /files}]}]}}`,
		vmNode, payload.ToolboxImage))
	if r := m.Try(nil, "kubectl", "--", "wait", "--for=condition=Ready", "--timeout=5m", "pod/keeper"); r.Code != 0 {
		t.Fatalf("%s\n%s", r.Output(), m.Kubectl(t, "describe", "pod/keeper"))
	}
}

func wantKernelMounts(t *testing.T, m *h.Model) {
	t.Helper()
	mounts := m.Sh(t, vmUnit, "findmnt -rno FSTYPE,SOURCE,TARGET | grep /var/lib/kubelet/pods/.*csi")
	h.Contains(t, "\n"+mounts, " /dev/rbd", "\nceph ")
	if strings.Contains(mounts, "fuse") {
		t.Errorf("a volume is mounted by FUSE:\n%s", mounts)
	}
}

func passesE2E(t *testing.T, m *h.Model) {
	r := m.Try(nil, "run", "e2e/0", "test", emulated)
	h.Must(t, r.Err())
	h.Contains(t, r.Output(), `skipped: "0"`)
	t.Log(r.Output())
}

func TestQEMUKeepsTheContract(t *testing.T) {
	useCephImage(t)
	h.Contains(t, h.New(t).Run(t, "provider", "test", "qemu"), "keeps the contract")
}
