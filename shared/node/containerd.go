package node

import (
	"context"
	"fmt"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"

	"coven/shared/agent/phase"
	"coven/shared/host"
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
		{Name: "containerd", Summary: "Configure and run containerd", Run: n.containerd, Renders: true},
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
