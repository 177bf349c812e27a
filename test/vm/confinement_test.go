//go:build cluster

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"coven/cli/provider"
	"coven/shared/payload"
	h "coven/test/harness"
	"coven/test/hosts"
)

// confinedMaster boots a VM that has both AppArmor's and SELinux's packages, and returns the command that makes it a master.
func confinedMaster(t *testing.T, addons ...string) (g guest, deploy []string) {
	f := newFleet(t)
	t.Setenv("COVEN_QEMU_PACKAGES", hosts.SELinuxPackages)
	g = f.create(t, "0", provider.Constraints{Cores: 2, MemMiB: 3072, RootDiskMiB: 30 << 10})
	awaitBoot(t, g.run, "")
	return g, append(g.deployment(t), h.OnlyAddons(t, addons...))
}

// labelOfPod starts a pod, and returns the label that the kernel has for its process.
func labelOfPod(t *testing.T, m *h.Model, name, volume string) string {
	m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {volumes: [{name: data, %s}],
		containers: [{name: main, image: %q, volumeMounts: [{name: data, mountPath: /data}]}]}}`, name, volume, payload.ToolboxImage))
	if r := m.Try(nil, "kubectl", "--", "wait", "--for=condition=Ready", "--timeout=3m", "pod/"+name); r.Code != 0 {
		t.Fatalf("%s\n%s", r.Output(), m.Kubectl(t, "describe", "pods", "-A"))
	}
	return m.Kubectl(t, "exec", name, "--", "/toolbox", "cat", "/proc/1/attr/current")
}

func TestAppArmor(t *testing.T) {
	g, deploy := confinedMaster(t)
	m := h.New(t)
	m.Run(t, deploy...)
	h.Contains(t, labelOfPod(t, m, "confined", "emptyDir: {}"), "cri-containerd.apparmor.d (enforce)")
	h.Contains(t, g.sh(t, "systemd-inhibit --list"), "kubelet")
	g.expect(t, "cat /sys/fs/cgroup/kubepods.slice/*/*-pod*.slice/pids.max | sort -u", "8192")

	g.sh(t, "mv /sbin/apparmor_parser /root")
	m.AwaitCondition(t, "master/0", "pods-unconfined")
	_, err := g.run(nil, "/opt/coven/bin/master-agent", "phase", "preflight")
	h.Contains(t, fmt.Sprint(err), "apt-get install apparmor")
}

// bootWithSELinux puts a script in front of QEMU that adds to the kernel's command line.
func bootWithSELinux(t *testing.T) {
	name := map[string]string{"amd64": "qemu-system-x86_64", "arm64": "qemu-system-aarch64"}[runtime.GOARCH]
	qemu, err := exec.LookPath(name)
	h.Must(t, err)
	script := h.File(t, name, `#!/bin/bash
exec -a `+name+` `+qemu+` "${@/#console=/security=selinux console=}"`)
	h.Must(t, os.Chmod(script, 0o700))
	t.Setenv("PATH", filepath.Dir(script)+":"+os.Getenv("PATH"))
}

// containerTypes stands in for a policy for containers, which Debian 12 lacks. It has the types and no
// rules, so the machine stays permissive: the test shows what gets which label, and not what is denied.
const containerTypes = `(type container_t) (roletype system_r container_t) (type spc_t) (roletype system_r spc_t)
(type container_file_t) (roletype object_r container_file_t) (type container_ro_file_t) (roletype object_r container_ro_file_t)
(typeattributeset domain (container_t spc_t)) (typeattributeset file_type (container_file_t container_ro_file_t))`

func TestSELinux(t *testing.T) {
	bootWithSELinux(t)
	g, deploy := confinedMaster(t, "local-path")
	g.sh(t, "restorecon -R -x /")
	reboot(t, g.run)
	m := h.New(t)
	h.Contains(t, m.Fail(t, 1, deploy...), "pods would be unconfined", "container-selinux")

	// "dmesg -n 1" keeps the kernel's reports of denials off the emulated console, which is slow.
	g.sh(t, "echo '"+containerTypes+"' >/root/container.cil; semodule -i /root/container.cil; dmesg -n 1")
	m.Run(t, deploy...)
	m.Apply(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}`)
	h.Contains(t, labelOfPod(t, m, "confined", "persistentVolumeClaim: {claimName: data}"), ":container_t:s0:c")
	h.Contains(t, g.sh(t, "cat /proc/$(pgrep -x etcd)/attr/current"), ":spc_t:")
	m.Kubectl(t, "exec", "confined", "--", "/toolbox", "write", "/data/file", "1000")
}
