package dump

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"coven/shared/catalog"
	"coven/shared/host"
)

const (
	kubeDir    = "/etc/kubernetes"
	kubeletDir = "/var/lib/kubelet"
	podLogsDir = "/var/log/pods"

	maxLogBytes    = 1 << 20
	commandTimeout = 10 * time.Second
)

// Only the files named here are copied. Keys and secret options are in none of
// them, but for the kubeconfigs' keys, which are redacted.
var (
	machineFiles = []string{
		"/etc/os-release", "/etc/hosts", "/etc/resolv.conf", "/etc/systemd/system/coven-*.service",
		host.ConfigDir + "/*-agent.yaml", host.ConfigDir + "/ceph-dev.conf",
		"/var/log/cloud-init.log", "/var/log/cloud-init-output.log",
	}
	nodeFiles = []string{
		"/etc/systemd/system/kubelet.service", "/etc/systemd/system/containerd.service", "/etc/containerd/config.toml",
		"/etc/cni/net.d/*-coven.conflist", "/etc/sysctl.d/*coven*", host.ConfigDir + "/api-proxy.json", host.StateRoot + "/*/setup.json",
		kubeletDir + "/config.yaml", kubeDir + "/*.conf", kubeDir + "/options/audit-policy*", kubeDir + "/manifests/etcd.yaml",
		kubeDir + "/manifests/kube-apiserver.yaml", kubeDir + "/manifests/kube-controller-manager.yaml", kubeDir + "/manifests/kube-scheduler.yaml",
	}
)

// command is a program whose output is kept. None prints arguments of processes, or their environment.
type command struct {
	file string
	args []string
}

var (
	machineCommands = []command{
		{"network/addresses.txt", []string{"ip", "-details", "-statistics", "address"}},
		{"network/routes.txt", []string{"ip", "route", "show", "table", "all"}},
		{"network/rules.txt", []string{"ip", "rule"}},
		{"network/rules6.txt", []string{"ip", "-6", "rule"}},
		{"network/neighbours.txt", []string{"ip", "neighbour", "show", "nud", "all"}},
		{"network/sockets.txt", []string{"ss", "--tcp", "--udp", "--all", "--numeric", "--processes"}},
		{"system/units.txt", []string{"systemctl", "list-units", "--all", "--plain", "--full", "--type=service"}},
		{"system/processes.txt", []string{"ps", "-eo", "pid,ppid,stat,pcpu,rss,etime,comm"}},
		{"system/memory.txt", []string{"free", "--mebi"}},
		{"system/kernel.txt", []string{"uname", "--all"}},
		{"system/disks.txt", []string{"df", "--local", "--human-readable", "/", "/var/lib", "/var/log", "/run"}},
	}
	nodeCommands = []command{
		{"network/forwarding.txt", []string{"bridge", "fdb", "show"}},
		{"network/nftables.txt", []string{"nft", "list", "ruleset"}},
	}
)

// Machine is where a unit's part comes from.
type Machine struct {
	Role catalog.Role
	// Root is the top of its files.
	Root string
}

// Collect adds the machine's journals, state, files and logs, the most useful first.
func (m Machine) Collect(ctx context.Context, p *Part, o Options) {
	commands, files := machineCommands, machineFiles
	if m.Role.IsNode() {
		commands, files = slices.Concat(commands, nodeCommands), slices.Concat(files, nodeFiles)
	}
	for _, j := range journalsOf(m.Role) {
		j.collect(ctx, p)
	}
	if failed, _, err := run(ctx, "systemctl", "list-units", "--plain", "--full", "--no-legend", "--state=failed,auto-restart"); err != nil {
		p.Gap("the failed systemd units: %v", err)
	} else {
		p.add(&p.report.Machine, Findings{Problems: failedUnits(failed)})
	}
	for _, c := range commands {
		out, cut, err := run(ctx, c.args...)
		if err != nil {
			p.Gap("%s: %v", c.file, err)
			continue
		}
		if p.File(c.file, out); cut {
			p.Cut("%s has only its first %d KiB", c.file, maxFileBytes>>10)
		}
	}
	for _, path := range m.glob(files...) {
		m.copy(p, path, "files"+path, maxFileBytes)
	}
	if m.Role.IsNode() {
		p.File("system/kubernetes-files.txt", m.list(kubeDir))
		m.containerLogs(ctx, p, o)
	}
}

func failedUnits(listing string) (problems []string) {
	for line := range strings.Lines(listing) {
		if f := strings.Fields(line); len(f) >= 4 && f[3] == "auto-restart" {
			problems = append(problems, fmt.Sprintf("systemd unit %s has ended, and waits to be restarted", f[0]))
		} else if len(f) >= 4 {
			problems = append(problems, fmt.Sprintf("systemd unit %s has failed", f[0]))
		}
	}
	return problems
}

// containerLogs reads the pods' log files directly, so it works while the kubelet and the runtime are down.
func (m Machine) containerLogs(ctx context.Context, p *Part, o Options) {
	logs := m.glob(podLogsDir + "/kube-system_*/*/*.log")
	if o.Workloads {
		logs = append(logs, slices.DeleteFunc(m.glob(podLogsDir+"/*/*/*.log"), func(path string) bool { return strings.HasPrefix(path, podLogsDir+"/kube-system_") })...)
	}
	for i, path := range logs {
		if ctx.Err() != nil {
			p.Gap("%d container logs: %v", len(logs)-i, ctx.Err())
			return
		}
		name := "pods" + strings.TrimPrefix(path, podLogsDir)
		if strings.HasPrefix(name, "pods/kube-system_") {
			m.copy(p, path, name, maxFileBytes)
		} else {
			m.copy(p, path, name, maxLogBytes)
		}
	}
}

func (m Machine) copy(p *Part, path, name string, limit int64) {
	text, cut, err := m.tail(path, limit)
	if err != nil {
		p.Gap("%s: %v", path, err)
		return
	}
	if p.File(name, text); cut {
		p.Cut("%s has only its last %d KiB", name, limit>>10)
	}
}

func (m Machine) glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		// The patterns are well formed, which is all that Glob can object to.
		names, _ := fs.Glob(os.DirFS(m.Root), pattern[1:])
		for _, name := range names {
			paths = append(paths, "/"+name)
		}
	}
	return paths
}

// tail returns the whole lines among the last bytes of a file.
func (m Machine) tail(path string, limit int64) (text string, cut bool, err error) {
	// Opening a pipe would wait for a writer.
	f, err := os.OpenFile(filepath.Join(m.Root, path), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", false, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", false, err
	}
	if !info.Mode().IsRegular() {
		return "", false, errors.New("it is not a regular file")
	}
	data, err := io.ReadAll(io.NewSectionReader(f, max(0, info.Size()-limit), limit))
	if info.Size() > limit {
		return wholeLines(string(data)), true, err
	}
	return string(data), false, err
}

// list names the files under dir, also those that are not copied.
func (m Machine) list(dir string) string {
	var text strings.Builder
	// Each error is in the listing.
	_ = fs.WalkDir(os.DirFS(m.Root), dir[1:], func(path string, d fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = d.Info()
		}
		if err != nil {
			fmt.Fprintln(&text, err)
		} else {
			fmt.Fprintf(&text, "%s %s /%s\n", info.Mode(), info.ModTime().UTC().Format(time.RFC3339), path)
		}
		return nil
	})
	return text.String()
}

// limitedBuffer keeps the first maxFileBytes that are written to it, and calls full when more arrive.
type limitedBuffer struct {
	text strings.Builder
	cut  bool
	full func()
}

func (h *limitedBuffer) Write(data []byte) (int, error) {
	room := maxFileBytes - h.text.Len()
	if h.text.Write(data[:min(room, len(data))]); len(data) > room {
		h.cut = true
		h.full()
	}
	return len(data), nil
}

// run returns the whole lines among the first bytes that a program prints.
func run(ctx context.Context, args ...string) (out string, cut bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	stdout, stderr := &limitedBuffer{full: cancel}, &limitedBuffer{full: cancel}
	cmd := host.Command(ctx, args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	err = cmd.Run()
	switch out = stdout.text.String(); {
	case stdout.cut:
		return out[:strings.LastIndexByte(out, '\n')+1], true, nil
	case err != nil && ctx.Err() != nil:
		err = fmt.Errorf("%s did not end in time", args[0])
	case err != nil:
		err = fmt.Errorf("%s: %w %s", args[0], err, host.LastLines(stderr.text.String(), 2))
	}
	return out[:strings.LastIndexByte(out, '\n')+1], false, err
}
