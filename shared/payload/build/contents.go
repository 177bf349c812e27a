package build

import (
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"

	"coven/shared/payload"
)

// arch is always the host's: the build runs the payload's kubeadm and packs the
// host's nft.
const arch = runtime.GOARCH

// sharedTags are the build tags of every program but runc. Go reuses a compiled
// package only under the same flags, so Coven's Makefile names them too.
const sharedTags = "selinux,notest,grpcnotrace,no_btrfs,no_devmapper,no_zfs"

const (
	kubernetesModule = "k8s.io/kubernetes"
	etcdModule       = "go.etcd.io/etcd/server/v3"
	corednsModule    = "github.com/coredns/coredns"
	containerdModule = "github.com/containerd/containerd/v2"
	cniModule        = "github.com/containernetworking/plugins"
	runcModule       = "github.com/opencontainers/runc"
)

// pinnedRecipe describes the payload that this Coven builds.
func pinnedRecipe() (recipe, error) {
	upstreamPins, err := parsePins(upstreamMod)
	if err != nil {
		return recipe{}, err
	}
	runcPins, err := parsePins(runcMod)
	if err != nil {
		return recipe{}, err
	}
	m := payload.Manifest{
		APIVersion: payload.APIVersion,
		Arch:       arch,
		Kubernetes: upstreamPins.versions[kubernetesModule],
		Etcd:       upstreamPins.versions[etcdModule],
		CoreDNS:    upstreamPins.versions[corednsModule],
		Containerd: upstreamPins.versions[containerdModule],
		CNI:        upstreamPins.versions[cniModule],
		Runc:       runcPins.versions[runcModule],
	}
	outputs, err := contents(m, upstreamPins.goVersion)
	return recipe{goVersion: upstreamPins.goVersion, manifest: m, outputs: outputs}, err
}

// contents lists the files of a payload with the versions in m.
func contents(m payload.Manifest, goVersion string) ([]output, error) {
	upstream := &module{
		Name:  "upstream",
		Files: []source{{"go.mod", upstreamMod}, {"go.sum", upstreamSum}},
		Flags: goFlags(sharedTags, versionStamps(m)...),
	}
	runc := &program{Name: "runc", Package: runcModule, Module: &module{
		Name:  "runc",
		Files: []source{{"go.mod", runcMod}, {"go.sum", runcSum}},
		Flags: goFlags("seccomp,netgo,osusergo,urfave_cli_no_docs", "-linkmode external -extldflags -static"),
		Cgo:   true,
	}}
	own := ownModule(goVersion)
	pauseSources, err := ownSources("pause")
	if err != nil {
		return nil, err
	}
	toolboxSources, err := ownSources("toolbox")
	if err != nil {
		return nil, err
	}
	pinned := func(pkg string) *program { return &program{Name: path.Base(pkg), Module: upstream, Package: pkg} }
	kubeImage := func(name string) image { return image{Name: imageName(name, m.Kubernetes)} }
	var (
		kubeadm = pinned(kubernetesModule + "/cmd/kubeadm")
		etcd    = &program{Name: "etcd", Module: upstream, Package: etcdModule}
		coredns = &program{Name: "coredns", Module: upstream, Package: "./coredns", Sources: []source{{"coredns/main.go", corednsMain}}}
		pause   = &program{Name: "pause", Module: own, Package: "./pause", Sources: pauseSources}
		toolbox = &program{Name: "toolbox", Module: own, Package: "./toolbox", Sources: toolboxSources}
	)
	const node, master, client = payload.UseNode, payload.UseMaster, payload.UseClient
	return []output{
		binary(node, "bin", pinned(kubernetesModule+"/cmd/kubelet")),
		binary(node, "bin", kubeadm),
		binary(node, "bin", pinned(containerdModule+"/cmd/containerd")),
		binary(node, "bin", pinned(containerdModule+"/cmd/containerd-shim-runc-v2")),
		binary(node, "bin", pinned(containerdModule+"/cmd/ctr")),
		binary(node, "bin", runc),
		binary(node, "cni", pinned(cniModule+"/plugins/main/bridge")),
		binary(node, "cni", pinned(cniModule+"/plugins/ipam/host-local")),
		binary(node, "cni", pinned(cniModule+"/plugins/main/loopback")),
		binary(node, "cni", pinned(cniModule+"/plugins/meta/portmap")),
		binary(node, "cni", pinned(cniModule+"/plugins/meta/bandwidth")),
		archive(node, pause, image{Name: payload.PauseImage, Path: "/pause", User: "65535:65535"}),
		archive(node, pinned(kubernetesModule+"/cmd/kube-proxy"), image{Name: imageName("kube-proxy", m.Kubernetes), NeedsNft: true}),
		archive(node, coredns, image{Name: imageName("coredns", m.CoreDNS), Path: "/coredns", User: nonRoot, BindsLowPorts: true}),
		archive(node, toolbox, image{Name: payload.ToolboxImage, Path: "/toolbox", User: nonRoot, Args: []string{"serve"}}),

		binary(master, "bin", etcd),
		archive(master, pinned(kubernetesModule+"/cmd/kube-apiserver"), kubeImage("kube-apiserver")),
		archive(master, pinned(kubernetesModule+"/cmd/kube-controller-manager"), kubeImage("kube-controller-manager")),
		archive(master, pinned(kubernetesModule+"/cmd/kube-scheduler"), kubeImage("kube-scheduler")),
		archive(master, etcd, image{Name: imageName("etcd", m.Etcd)}),
		{File: payload.File{Path: payload.CoreDNSTemplate, Use: master}, Program: kubeadm, Addon: corednsAddon(m)},
		{File: payload.File{Path: payload.KubeProxyTemplate, Use: master}, Program: kubeadm, Addon: kubeProxyAddon(m)},

		binary(client, "bin", pinned(kubernetesModule+"/cmd/kubectl")),
	}, nil
}

// ownModule holds Coven's programs, which need only the standard library.
func ownModule(goVersion string) *module {
	goMod := fmt.Appendf(nil, "module coven.invalid/programs\n\ngo %s\n", strings.TrimPrefix(goVersion, "go"))
	return &module{Name: "programs", Files: []source{{"go.mod", goMod}}, Flags: goFlags(sharedTags)}
}

func binary(use payload.Use, folder string, p *program) output {
	return output{File: payload.File{Path: folder + "/" + p.Name, Executable: true, Use: use}, Program: p}
}

func archive(use payload.Use, p *program, img image) output {
	if img.Path == "" {
		img.Path = "/usr/local/bin/" + p.Name
	}
	return output{File: payload.File{Path: "images/" + p.Name + ".tar", Use: use, Image: img.Name}, Program: p, Image: &img}
}

func imageName(name, version string) string {
	return payload.Repository + "/" + name + ":" + version
}

// goFlags leaves out debug information, which takes long to make and is
// stripped anyway. Stack traces keep their names and lines.
func goFlags(tags string, ldflags ...string) []string {
	return []string{
		"-trimpath", "-buildvcs=false", "-tags=" + tags, "-gcflags=all=-dwarf=false",
		"-ldflags=" + strings.Join(slices.Concat([]string{"-s -w"}, ldflags), " "),
	}
}

// versionStamps sets what upstream's release scripts set. The linker ignores a
// stamp for a package that a program lacks; etcd, CoreDNS and runc carry their
// versions in their source.
func versionStamps(m payload.Manifest) []string {
	major, rest, _ := strings.Cut(strings.TrimPrefix(m.Kubernetes, "v"), ".")
	minor, _, _ := strings.Cut(rest, ".")
	stamps := []string{
		"-X " + containerdModule + "/version.Version=" + m.Containerd,
		"-X " + cniModule + "/pkg/utils/buildversion.BuildVersion=" + m.CNI,
	}
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		stamps = append(stamps,
			"-X "+pkg+".gitVersion="+m.Kubernetes,
			"-X "+pkg+".gitMajor="+major,
			"-X "+pkg+".gitMinor="+minor,
			// A module download has no commit, and the default is an unexpanded git keyword.
			"-X "+pkg+".gitCommit=",
			"-X "+pkg+".gitTreeState=archive",
		)
	}
	return stamps
}
