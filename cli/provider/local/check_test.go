package local

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// fakeHost is a healthy host for the scripts: a root with /proc and /sys files,
// and a PATH whose telling programs are stand-ins.
type fakeHost struct {
	t    *testing.T
	root string
}

func newFakeHost(t *testing.T) fakeHost {
	h := fakeHost{t, filepath.Join(t.TempDir(), "a host")}
	for name, content := range map[string]string{
		"go.mod":                                 "module coven\n\ngo 1.26.8\n",
		"etc/os-release":                         "ID=debian\nVERSION_CODENAME=bookworm\n",
		"etc/ssl/certs/ca-certificates.crt":      "",
		"proc/meminfo":                           "MemTotal: 8000000 kB\n",
		"proc/self/status":                       "CapBnd:\t000001ffffffffff\n",
		"proc/sys/fs/inotify/max_user_instances": "1024\n",
		"proc/sys/fs/inotify/max_user_watches":   "524288\n",
		"sys/fs/cgroup/cgroup.controllers":       "cpuset cpu io memory pids\n",
		"boot/config-6.1.0-9":                    "CONFIG_OVERLAY_FS=y\nCONFIG_VXLAN=m\n",
		"lib/modules/6.1.0-9/modules.dep":        "net/vxlan.ko.xz:\n",
		"usr/include/stdio.h":                    "",
		"usr/include/seccomp.h":                  "",
		"usr/sbin/nft":                           "",
	} {
		h.write(name, content)
	}
	for name := range strings.FieldsSeq("bridge br_netfilter veth nf_tables nf_conntrack nft_nat nft_masq nft_reject") {
		h.write("sys/module/"+name+"/refcnt", "")
	}
	for name := range strings.FieldsSeq("cgroup ipc mnt net pid uts") {
		h.write("proc/self/ns/"+name, "")
	}
	for name := range strings.FieldsSeq("mmdebstrap ip tar unshare mount curl gcc pkg-config xtables-nft-multi sudo") {
		h.program(name, "")
	}
	h.program("id", `if [ "$1" = -u ]; then echo 1000; else echo ada; fi`)
	h.program("stat", "echo ext2/ext3")
	h.uname("Linux", "x86_64", "6.1.0-9")
	h.freeKiB("50000000")
	h.goVersion("go1.26.8", "local")
	for name := range strings.FieldsSeq("sh awk grep cat dirname env sleep") {
		path, err := exec.LookPath(name)
		must(t, err)
		must(t, os.Symlink(path, h.path("bin/"+name)))
	}
	return h
}

func (h fakeHost) path(name string) string { return filepath.Join(h.root, name) }

func (h fakeHost) write(name, content string) {
	must(h.t, os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	must(h.t, os.WriteFile(h.path(name), []byte(content), 0o755))
}

func (h fakeHost) remove(name string)        { must(h.t, os.RemoveAll(h.path(name))) }
func (h fakeHost) program(name, body string) { h.write("bin/"+name, "#!/bin/sh\n"+body+"\n") }

func (h fakeHost) uname(system, machine, release string) {
	h.program("uname", "case $1 in -s) echo "+system+";; -m) echo "+machine+";; -r) echo "+release+";; esac")
}

func (h fakeHost) freeKiB(n string) { h.program("df", "echo header; echo disk 1 1 "+n+" 1% /") }

func (h fakeHost) goVersion(version, toolchain string) {
	h.program("go", "case $2 in GOVERSION) echo "+version+";; GOTOOLCHAIN) echo "+toolchain+";; esac")
}

func (h fakeHost) run(args ...string) (string, int) {
	cmd := exec.Command("/bin/sh", args...)
	cmd.Env = []string{"PATH=" + h.path("bin"), "HOME=" + h.root}
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must(h.t, err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func (h fakeHost) check(flags ...string) (string, int) {
	return h.run(append([]string{"check-host.sh", "--root", h.root}, flags...)...)
}

func TestCheckHost(t *testing.T) {
	for _, test := range []struct {
		name   string
		change func(fakeHost)
		want   []string
	}{
		{"healthy", func(fakeHost) {}, nil},
		{"derivative", func(h fakeHost) { h.write("etc/os-release", "ID=linuxmint\nUBUNTU_CODENAME=noble\n") }, nil},
		{"newer Go", func(h fakeHost) { h.goVersion("go1.26.10 X:none", "local") }, nil},
		{"Go that updates itself", func(h fakeHost) { h.goVersion("go1.22.2", "auto") }, nil},
		{"silent kernel", func(h fakeHost) { h.remove("boot"); h.remove("lib") }, nil},
		{"cgroup v1", func(h fakeHost) {
			h.remove("sys/fs/cgroup")
			for name := range strings.FieldsSeq("cpu cpuset memory pids") {
				h.write("sys/fs/cgroup/"+name+"/tasks", "")
			}
		}, nil},
		{"macOS", func(h fakeHost) { h.uname("Darwin", "arm64", "24.0") }, []string{"this is Darwin"}},
		{"Fedora", func(h fakeHost) { h.write("etc/os-release", "ID=fedora\n") }, []string{"Debian or Ubuntu"}},
		{"32 bits", func(h fakeHost) { h.uname("Linux", "armv7l", "6.1.0-9") }, []string{"armv7l"}},
		{"old kernel", func(h fakeHost) { h.uname("Linux", "x86_64", "5.4.0-1") }, []string{"5.13 or later", "linux-image-amd64"}},
		{"no Go", func(h fakeHost) { h.remove("bin/go") }, []string{"PATH has none", "go1.26.8.linux-amd64"}},
		{"ancient Go", func(h fakeHost) { h.goVersion("go1.19.8", "") }, []string{"PATH has 1.19.8"}},
		{"pinned Go", func(h fakeHost) { h.goVersion("go1.26.7", "local") }, []string{"export GOTOOLCHAIN=auto"}},
		{"no sudo", func(h fakeHost) { h.remove("bin/sudo") }, []string{"usermod -aG sudo ada"}},
		{"container", func(h fakeHost) { h.write("proc/self/status", "CapBnd:\t00000000a80425fb\n") }, []string{"CAP_SYS_ADMIN"}},
		{"full disk", func(h fakeHost) { h.freeKiB("1024") }, []string{"COVEN_CACHE (", "COVEN_HOME (", "1 MiB free"}},
		{"file for a folder", func(h fakeHost) { h.write(".cache", "") }, []string{"not a folder"}},
		{"encrypted home", func(h fakeHost) { h.program("stat", "echo ecryptfs") }, []string{"export COVEN_HOME=/var/lib/coven-ada"}},
		{"modules gone", func(h fakeHost) { h.remove("lib") }, []string{"lacks: vxlan."}},
		{"no memory cgroup", func(h fakeHost) { h.write("sys/fs/cgroup/cgroup.controllers", "cpuset cpu pids") }, []string{"lacks: memory."}},
		{"several at once", func(h fakeHost) {
			h.write("proc/meminfo", "MemTotal: 2048000 kB\n")
			h.write("proc/sys/fs/inotify/max_user_instances", "128\n")
			h.remove("usr/sbin/nft")
			h.remove("usr/include/seccomp.h")
		}, []string{"2000 MiB", "sudo sysctl -w fs.inotify.max_user_instances=1024", "--no-install-recommends nftables libseccomp-dev\n"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := newFakeHost(t)
			test.change(h)
			out, status := h.check("--go", h.path("go.mod"), "--build")
			if status != min(len(test.want), 1) || test.want == nil && out != "" {
				t.Errorf("exit status %d, with output:\n%s", status, out)
			}
			wantText(t, out, test.want...)
		})
	}
}

func TestCheckHostNeedsNoCompilerUnlessAsked(t *testing.T) {
	h := newFakeHost(t)
	h.remove("bin/go")
	h.remove("bin/gcc")
	if out, status := h.check(); status != 0 {
		t.Errorf("exit status %d: %s", status, out)
	}
	if _, status := h.check("--go"); status != 2 {
		t.Errorf("bad usage gave exit status %d", status)
	}
}

func TestCheckHostRunsTheScript(t *testing.T) {
	h := newFakeHost(t)
	h.freeKiB("0")
	t.Setenv("PATH", h.path("bin"))
	var out strings.Builder
	if err := Open(Config{Cache: h.path("my cache"), Home: h.path("my home")}).CheckHost(t.Context(), &out); err == nil {
		t.Error("a full disk passed")
	}
	wantText(t, out.String(), "my cache) has 0 MiB", "my home) has 0 MiB")
}

// ticketSudo logs each request for a password, and runs commands once one was given.
const ticketSudo = `if [ "$1" = -v ]; then echo password >>"$HOME/log"; exit; fi
grep -qs password "$HOME/log" || exit 1
[ "$1" != -n ] || { echo renewed >>"$HOME/log"; exit; }
exec "$@"`

func (h fakeHost) log() string {
	log, err := os.ReadFile(h.path("log"))
	must(h.t, ignoreMissing(err))
	return string(log)
}

// setupHost runs the script from a checkout whose checks look at the fake host.
func (h fakeHost) setupHost(args ...string) (string, int) {
	script, err := os.ReadFile("../../../scripts/setup-host")
	must(h.t, err)
	h.write("scripts/setup-host", string(script))
	h.write("check-host.sh", checkScript)
	h.write("cli/provider/local/check-host.sh", `exec sh "$HOME/check-host.sh" --root "$HOME" "$@"`)
	h.program("sudo", ticketSudo)
	h.program("apt-get", `shift 5; echo "$*" >>"$HOME/log"; [ "$1" = install ]`)
	return h.run(append([]string{h.path("scripts/setup-host")}, args...)...)
}

func TestSetupHost(t *testing.T) {
	t.Run("installs what is missing, past a failed update", func(t *testing.T) {
		h := newFakeHost(t)
		h.remove("bin/mmdebstrap")
		out, status := h.setupHost("--", "sh", "-c", `echo "$0"; exit 5`, "two words")
		const want = "password\nupdate\ninstall -y --no-install-recommends mmdebstrap\n"
		if status != 5 || h.log() != want {
			t.Errorf("exit status %d, log %q, output:\n%s", status, h.log(), out)
		}
		wantText(t, out, "asking sudo, once", "two words")
	})
	t.Run("has nothing to do", func(t *testing.T) {
		h := newFakeHost(t)
		if out, status := h.setupHost(); status != 0 || out != "" || h.log() != "" {
			t.Errorf("exit status %d, log %q, output:\n%s", status, h.log(), out)
		}
	})
	t.Run("checks first", func(t *testing.T) {
		h := newFakeHost(t)
		h.remove("bin/mmdebstrap")
		h.freeKiB("0")
		if out, status := h.setupHost("--", "sh", "-c", "exit 0"); status != 1 || h.log() != "" {
			t.Errorf("exit status %d, log %q, output:\n%s", status, h.log(), out)
		}
	})
	t.Run("renews the ticket", func(t *testing.T) {
		h := newFakeHost(t)
		h.remove("bin/sleep")
		h.program("sleep", "exec /bin/sleep 0.001")
		const await = `i=0; until grep -q renewed "$HOME/log"; do /bin/sleep 0.05; i=$((i + 1)); [ $i -lt 600 ] || exit 1; done`
		if out, status := h.setupHost("--", "sh", "-c", await); status != 0 {
			t.Errorf("exit status %d, log %q, output:\n%s", status, h.log(), out)
		}
	})
}
