package node

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/node/cri"
	"coven/shared/payload"
	"coven/shared/spec"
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
			Registry struct {
				ConfigPath string `toml:"config_path"`
			} `toml:"registry"`
		} `toml:"io.containerd.cri.v1.images"`
		Runtime struct {
			RestrictOOMScore bool `toml:"restrict_oom_score_adj"`
			DisableAppArmor  bool `toml:"disable_apparmor"`
			EnableSELinux    bool `toml:"enable_selinux,omitempty"`
			Containerd       struct {
				Runtimes map[string]runtimeSettings `toml:"runtimes"`
			} `toml:"containerd"`
		} `toml:"io.containerd.cri.v1.runtime"`
		Opt struct {
			Path string `toml:"path"`
		} `toml:"io.containerd.internal.v1.opt"`
	} `toml:"plugins"`
}

// Facts are what a node's files depend on besides the spec and the records.
type Facts struct {
	Container bool `json:"container"`
	CgroupV1  bool `json:"cgroupV1"`
	// LowerOOMScores is false where no process may lower its OOM score.
	LowerOOMScores bool `json:"lowerOOMScores"`
	// SELinux is set if that is on, and its policy has a label for pods.
	SELinux bool `json:"seLinux,omitempty"`
	Size    Size `json:"size,omitzero"`
}

func observeFacts() Facts {
	// An error counts as lacking the capability.
	has, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	return Facts{Container: host.InContainer(), CgroupV1: host.CgroupV1(), LowerOOMScores: has == 1, SELinux: HasSELinux(), Size: observeSize()}
}

func renderContainerd(f Facts, profile catalog.Profile, extra catalog.Runtimes) (_ host.File, err error) {
	c := containerdSettings{Version: 3}
	c.Plugins.Images.Pinned.Sandbox = payload.PauseImage
	c.Plugins.Images.Registry.ConfigPath = registriesDir
	c.Plugins.Opt.Path = containerdRoot + "/opt"
	r := &c.Plugins.Runtime
	r.RestrictOOMScore = !f.LowerOOMScores
	// AppArmor profiles belong to the kernel, which a container shares with its host.
	r.DisableAppArmor = f.Container
	r.EnableSELinux = f.SELinux && profile.Hardens()
	if r.Containerd.Runtimes, err = renderRuntimes(extra); err != nil {
		return host.File{}, err
	}
	data, err := toml.Marshal(c)
	if err != nil {
		return host.File{}, fmt.Errorf("cannot render containerd's configuration: %w", err)
	}
	return host.Config(containerdConfig, data), nil
}

// Runtime runs containerd, or waits for the operator's own runtime.
type Runtime struct {
	Self     *agent.Identity
	Replica  *agent.Replica
	Vault    *agent.Vault
	Services *agent.Services
	Images   *Images
	Facts    func() Facts
}

// CRI returns the socket of the node's runtime.
func (rt *Runtime) CRI() cri.Socket { return runtimeFor(rt.Replica.Ledger().Spec, rt.Self.Name).Socket }

// Phase prepares the runtime, with the payload's images in it.
func (rt *Runtime) Phase() phase.Phase {
	return phase.Phase{Name: "container-runtime", Summary: "Prepare the container runtime", Phases: []phase.Phase{
		{Name: "registries", Summary: "Tell containerd of mirrors and their credentials", Run: rt.registries, Renders: true},
		confinement(rt.Facts),
		{Name: "containerd", Summary: "Configure and run containerd, or wait for the runtime of cri-socket", Run: rt.containerd, Renders: true},
		{Name: "extra-runtimes", Summary: "Offer the extra runtimes whose programs are installed", Run: offerRuntimes, NonBlocking: true},
		{Name: "images", Summary: "Import and pin the payload's images", Run: rt.Images.importCurrent},
		{Name: imageServerName, Summary: "Answer pulls of the payload's images, which no registry has", Run: rt.Images.runServer, NonBlocking: true},
		{Name: "tools", Summary: "Set up crictl and etcdctl for an operator who logs in", Run: setUpTools, NonBlocking: true},
	}}
}

// RenderRuntime returns containerd's service, and the files that it reads as it
// starts. secrets holds the values of the spec's proxies.
func RenderRuntime(s spec.Spec, app string, secrets spec.Secrets, f Facts, address netip.Addr) (host.Service, []host.File, error) {
	service := host.Service{
		Name:        containerdUnit,
		Description: "containerd",
		Command:     []string{host.Bin("containerd"), "--config", containerdConfig},
		// Shims and their pods outlive a restart of containerd.
		Settings: []host.Setting{{Name: "Type", Value: "notify"}, {Name: "Delegate", Value: "yes"}, {Name: "KillMode", Value: "process"}, {Name: "TasksMax", Value: "infinity"}},
	}
	if f.LowerOOMScores {
		service.Settings = append(service.Settings, host.Setting{Name: "OOMScoreAdjust", Value: "-999"})
	}
	config, err := renderContainerd(f, s.Kubelet(app).Profile, s.Runtimes(app))
	if err != nil {
		return service, nil, err
	}
	env, err := renderProxy(s, secrets, address)
	if env == nil {
		return service, []host.File{config}, err
	}
	// Anyone may read a unit's own Environment, and a proxy's URL may hold a password.
	service.Settings = append(service.Settings, host.Setting{Name: "EnvironmentFile", Value: proxyEnv})
	return service, []host.File{config, host.Secret(proxyEnv, env)}, nil
}

func (rt *Runtime) containerd(ctx context.Context, p *phase.Pass) error {
	if r := runtimeOf(p); r.external {
		return r.useExternal(ctx, p)
	}
	pulls := p.Spec.Pulls()
	secrets, err := rt.Vault.FetchAll(ctx, p, pulls.HTTPProxy, pulls.HTTPSProxy)
	if err != nil {
		return err
	}
	service, files, err := RenderRuntime(p.Spec, p.Self.Unit.App(), secrets, rt.Facts(), p.Self.Address)
	if err != nil {
		return err
	}
	if err := p.Write(files...); err != nil {
		return err
	}
	var inputs []string
	for _, f := range files {
		inputs = append(inputs, f.Path)
	}
	if err := keepService(ctx, p, rt.Services, service, "containerd", inputs...); err != nil || slices.Contains(inputs, proxyEnv) {
		return err
	}
	// The file goes last, once the unit file no longer refers to it.
	return p.Remove(proxyEnv)
}
