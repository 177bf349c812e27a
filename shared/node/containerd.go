package node

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/node/kubeadm"
	"coven/shared/payload"
)

const (
	containerdConfig = "/etc/containerd/config.toml"
	containerdRoot   = "/var/lib/containerd"
	containerdState  = "/run/containerd"
)

type containerdSettings struct {
	Version int `toml:"version"`
	Plugins struct {
		Images struct {
			Pinned struct {
				Sandbox string `toml:"sandbox"`
			} `toml:"pinned_images"`
		} `toml:"io.containerd.cri.v1.images"`
		Runtime struct {
			RestrictOOMScore bool `toml:"restrict_oom_score_adj"`
			DisableAppArmor  bool `toml:"disable_apparmor"`
			Containerd       struct {
				Runtimes struct {
					Runc struct {
						Type    string `toml:"runtime_type"`
						Options struct {
							BinaryName    string
							SystemdCgroup bool
						} `toml:"options"`
					} `toml:"runc"`
				} `toml:"runtimes"`
			} `toml:"containerd"`
		} `toml:"io.containerd.cri.v1.runtime"`
		Opt struct {
			Path string `toml:"path"`
		} `toml:"io.containerd.internal.v1.opt"`
	} `toml:"plugins"`
}

// facts are what a node's files depend on besides the spec and the records.
type facts struct {
	container bool
	cgroupV1  bool
	// lowerOOMScores is false where no process may lower its OOM score.
	lowerOOMScores bool
}

func observeFacts() facts {
	// A kernel that cannot say is taken to withhold the capability.
	has, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	return facts{container: host.InContainer(), cgroupV1: host.CgroupV1(), lowerOOMScores: has == 1}
}

func renderContainerd(f facts) (host.File, error) {
	c := containerdSettings{Version: 3}
	c.Plugins.Images.Pinned.Sandbox = payload.PauseImage
	c.Plugins.Opt.Path = containerdRoot + "/opt"
	r := &c.Plugins.Runtime
	r.RestrictOOMScore = !f.lowerOOMScores
	// AppArmor profiles belong to the kernel, which a container shares with its host.
	r.DisableAppArmor = f.container
	r.Containerd.Runtimes.Runc.Type = "io.containerd.runc.v2"
	r.Containerd.Runtimes.Runc.Options.BinaryName = host.Bin("runc")
	r.Containerd.Runtimes.Runc.Options.SystemdCgroup = true
	data, err := toml.Marshal(c)
	if err != nil {
		return host.File{}, fmt.Errorf("cannot render containerd's configuration: %w", err)
	}
	return host.Public(containerdConfig, data), nil
}

// Runtime is the phase that runs containerd, with the payload's images in it.
func (n *Node) Runtime() phase.Phase {
	return phase.Phase{Name: "container-runtime", Summary: "Prepare the container runtime", Phases: []phase.Phase{
		{Name: "containerd", Summary: "Configure and run containerd", Run: n.containerd},
		{Name: "images", Summary: "Import and pin the payload's images", Run: n.payloadImages},
	}}
}

func (n *Node) containerd(ctx context.Context, p *phase.Pass) error {
	f := observeFacts()
	config, err := renderContainerd(f)
	if err != nil {
		return err
	}
	if err := p.Write(config); err != nil {
		return err
	}
	s := host.Service{
		Name:        containerdUnit,
		Description: "containerd",
		Command:     []string{host.Bin("containerd"), "--config", containerdConfig},
		// Shims and their pods outlive a restart of containerd.
		Settings: []host.Setting{{Name: "Type", Value: "notify"}, {Name: "Delegate", Value: "yes"}, {Name: "KillMode", Value: "process"}, {Name: "TasksMax", Value: "infinity"}},
	}
	if f.lowerOOMScores {
		s.Settings = append(s.Settings, host.Setting{Name: "OOMScoreAdjust", Value: "-999"})
	}
	return n.keep(ctx, p, s, "containerd", containerdConfig)
}

// ctr runs containerd's own client, which spares every agent the memory of
// linking it.
func ctr(ctx context.Context, args ...string) (string, error) {
	return ctrIn(ctx, "k8s.io", args...)
}

func ctrIn(ctx context.Context, namespace string, args ...string) (string, error) {
	return host.Output(host.Command(ctx, host.Bin("ctr"), append([]string{"--address", kubeadm.CRISocket, "--namespace", namespace}, args...)...))
}

// runningTasks lists the IDs of the sandboxes and containers that have a process.
func runningTasks(ctx context.Context) ([]string, error) {
	out, err := ctr(ctx, "tasks", "list", "--quiet")
	return strings.Fields(out), err
}

// StopContainer ends the running containers of that name in kube-system, which
// the kubelet then starts again. It returns when they have gone.
func StopContainer(ctx context.Context, name string) error {
	filter := fmt.Sprintf(`labels."io.kubernetes.pod.namespace"==kube-system,labels."io.kubernetes.container.name"==%s`, strconv.Quote(name))
	ids, err := ctr(ctx, "containers", "list", "--quiet", filter)
	if err != nil {
		return err
	}
	tasks, err := ctr(ctx, "tasks", "list")
	if err != nil {
		return err
	}
	for line := range strings.Lines(tasks) {
		// The columns are ID, PID and state.
		if f := strings.Fields(line); len(f) == 3 && f[2] == "RUNNING" && strings.Contains(ids, f[0]) {
			if _, err := ctr(ctx, "tasks", "kill", f[0]); err != nil {
				return err
			}
			for _, err := os.Stat("/proc/" + f[1]); err == nil; _, err = os.Stat("/proc/" + f[1]) {
				if !agent.Sleep(ctx, 100*time.Millisecond) {
					return fmt.Errorf("%s does not stop: %w", name, ctx.Err())
				}
			}
		}
	}
	return nil
}

// LastLogLine returns what a control-plane container last printed, if anything.
func LastLogLine(container string) string {
	// The pattern is well formed, which is all that Glob can object to.
	logs, _ := filepath.Glob("/var/log/pods/kube-system_*/" + container + "/*.log")
	var newest string
	var at time.Time
	for _, name := range logs {
		if info, err := os.Stat(name); err == nil && info.Size() > 0 && info.ModTime().After(at) {
			newest, at = name, info.ModTime()
		}
	}
	data, err := os.ReadFile(newest)
	if err != nil {
		return ""
	}
	// Each line opens with the time, the stream and a flag.
	fields := strings.SplitN(host.LastLines(string(data), 1), " ", 4)
	return fields[len(fields)-1]
}
