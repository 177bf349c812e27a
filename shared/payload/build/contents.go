package build

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"

	"coven/shared/payload"
)

// arch is the host's architecture.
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
	criToolsModule   = "sigs.k8s.io/cri-tools"
	crictlPackage    = criToolsModule + "/cmd/crictl"
	runcModule       = "github.com/opencontainers/runc"
)

// modules are what a payload's programs are built from. In the default payload,
// kubernetes is upstream.
type modules struct {
	upstream, kubernetes, runc, own *module
	// given has Kubernetes' programs by name, if they are not to be compiled.
	given map[string]*program
}

// kube returns a program of Kubernetes.
func (m modules) kube(p program) *program {
	if given := m.given[p.Name]; given != nil {
		return given
	}
	p.Module = m.kubernetes
	return &p
}

func command(name string) program {
	return program{Name: name, Package: kubernetesModule + "/cmd/" + name}
}

// pinnedRecipe describes one of the payloads that this Coven builds.
func pinnedRecipe(v Variant) (recipe, error) { return recipeWith(v, externalBuild{}) }

// recipeWith is pinnedRecipe with another build of Kubernetes, unless that is zero.
func recipeWith(v Variant, given externalBuild) (recipe, error) {
	release, err := v.release()
	if err != nil {
		return recipe{}, err
	}
	upstream, common, upstreamErr := upstreamPins.read()
	runc, runcs, runcErr := runcPins.read()
	if err := errors.Join(upstreamErr, runcErr); err != nil {
		return recipe{}, err
	}
	m := payload.Manifest{
		APIVersion: payload.APIVersion,
		Arch:       arch,
		Kubernetes: common.versions[kubernetesModule],
		Etcd:       common.versions[etcdModule],
		CoreDNS:    common.versions[corednsModule],
		Containerd: common.versions[containerdModule],
		CNI:        common.versions[cniModule],
		Runc:       runcs.versions[runcModule],
	}
	upstream.Flags = goFlags(sharedTags, slices.Concat(runtimeStamps(m), kubernetesStamps(m.Kubernetes))...)
	// A stamp changes the build ID of every program that is linked with it, and an upgrade
	// restarts whatever changed. So this one is for crictl's package alone.
	upstream.Flags = append(upstream.Flags, "-ldflags="+crictlPackage+"=-s -w -X "+criToolsModule+"/pkg/version.Version="+common.versions[criToolsModule])
	runc.Flags, runc.Cgo = goFlags("seccomp,netgo,osusergo,urfave_cli_no_docs", "-linkmode external -extldflags -static"), true
	from := modules{upstream: upstream, kubernetes: upstream, runc: runc, own: ownModule(common.goVersion)}
	if release.pins != upstreamPins {
		var older pins
		if from.kubernetes, older, err = release.pins.read(); err != nil {
			return recipe{}, err
		}
		m.Kubernetes, m.Etcd = older.versions[kubernetesModule], older.versions[etcdModule]
		from.kubernetes.Flags = goFlags(sharedTags, kubernetesStamps(m.Kubernetes)...)
	}
	m.Kubernetes, from.given = cmp.Or(given.version, m.Kubernetes), given.programs
	outputs, err := contents(m, from)
	if err != nil {
		return recipe{}, err
	}
	addons, addonsErr := addonParts()
	optional, err := optionalOutputs(v.With, from)
	r := recipe{goVersion: common.goVersion, manifest: m, outputs: slices.Concat(outputs, addons, optional)}
	if err = errors.Join(addonsErr, err); err != nil || v.isNative() {
		return r, err
	}
	return r.crossed(v.Arch)
}

// contents lists the files that every payload has, with the versions in m.
func contents(m payload.Manifest, from modules) ([]output, error) {
	pauseSources, err := ownSources("pause")
	if err != nil {
		return nil, err
	}
	toolboxSources, err := ownSources("toolbox")
	if err != nil {
		return nil, err
	}
	pinned := func(pkg string) *program { return &program{Name: path.Base(pkg), Module: from.upstream, Package: pkg} }
	kube := func(name string) *program { return from.kube(command(name)) }
	kubeImage := func(name string) image {
		// Two builds of one version must differ in name, or a rollout could neither stage nor tell them.
		if given := from.given[name]; given != nil {
			return image{Name: payload.ImageName(name, m.Kubernetes+"-"+given.SHA256[:12])}
		}
		return image{Name: payload.ImageName(name, m.Kubernetes)}
	}
	var (
		kubeadm = kube("kubeadm")
		etcd    = &program{Name: "etcd", Module: from.kubernetes, Package: etcdModule}
		etcdctl = &program{Name: "etcdctl", Module: from.kubernetes, Package: "./etcdctl", Sources: []source{{"etcdctl/main.go", etcdctlMain}}}
		runc    = &program{Name: "runc", Module: from.runc, Package: runcModule}
		coredns = &program{Name: "coredns", Module: from.upstream, Package: "./coredns", Sources: []source{{"coredns/main.go", corednsMain}}}
		pause   = &program{Name: "pause", Module: from.own, Package: "./pause", Sources: pauseSources}
		toolbox = &program{Name: "toolbox", Module: from.own, Package: "./toolbox", Sources: toolboxSources}
	)
	const node, master, client = payload.UseNode, payload.UseMaster, payload.UseClient
	return []output{
		binary(node, "bin", kube("kubelet")),
		binary(node, "bin", kubeadm),
		binary(node, "bin", pinned(containerdModule+"/cmd/containerd")),
		binary(node, "bin", pinned(containerdModule+"/cmd/containerd-shim-runc-v2")),
		binary(node, "bin", pinned(containerdModule+"/cmd/ctr")),
		binary(node, "bin", pinned(crictlPackage)),
		binary(node, "bin", runc),
		binary(node, "cni", pinned(cniModule+"/plugins/main/bridge")),
		binary(node, "cni", pinned(cniModule+"/plugins/ipam/host-local")),
		binary(node, "cni", pinned(cniModule+"/plugins/main/loopback")),
		binary(node, "cni", pinned(cniModule+"/plugins/meta/portmap")),
		binary(node, "cni", pinned(cniModule+"/plugins/meta/bandwidth")),
		archive(node, pause, image{Name: payload.PauseImage, Path: "/pause", User: "65535:65535"}),
		archive(node, kube("kube-proxy"), image{Name: kubeImage("kube-proxy").Name, NeedsNft: true}),
		archive(node, coredns, image{Name: payload.ImageName("coredns", m.CoreDNS), Path: "/coredns", User: nonRoot, BindsLowPorts: true}),
		archive(node, toolbox, image{Name: payload.ToolboxImage, Path: "/toolbox", User: nonRoot, Args: []string{"serve"}}),

		binary(master, "bin", etcd),
		binary(master, "bin", etcdctl),
		archive(master, kube("kube-apiserver"), kubeImage("kube-apiserver")),
		archive(master, kube("kube-controller-manager"), kubeImage("kube-controller-manager")),
		archive(master, kube("kube-scheduler"), kubeImage("kube-scheduler")),
		archive(master, etcd, image{Name: payload.ImageName("etcd", m.Etcd)}),
		{File: payload.File{Path: payload.CoreDNSTemplate, Use: master}, Program: kubeadm, Addon: corednsAddon(m)},
		{File: payload.File{Path: payload.KubeProxyTemplate, Use: master}, Program: kubeadm, Addon: kubeProxyAddon(m)},

		binary(client, "bin", kube("kubectl")),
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

// goFlags leaves out debug information, which takes long to make and is
// stripped anyway. Stack traces keep their names and lines.
func goFlags(tags string, ldflags ...string) []string {
	return []string{
		"-trimpath", "-buildvcs=false", "-tags=" + tags, "-gcflags=all=-dwarf=false",
		"-ldflags=" + strings.Join(slices.Concat([]string{"-s -w"}, ldflags), " "),
	}
}

// runtimeStamps and kubernetesStamps set what upstream's release scripts set. The
// linker ignores a stamp for a package that a program lacks; etcd, CoreDNS and
// runc carry their versions in their source.
func runtimeStamps(m payload.Manifest) []string {
	return []string{
		"-X " + containerdModule + "/version.Version=" + m.Containerd,
		"-X " + cniModule + "/pkg/utils/buildversion.BuildVersion=" + m.CNI,
	}
}

func kubernetesStamps(version string) (stamps []string) {
	major, rest, _ := strings.Cut(strings.TrimPrefix(version, "v"), ".")
	minor, _, _ := strings.Cut(rest, ".")
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		stamps = append(stamps,
			"-X "+pkg+".gitVersion="+version,
			"-X "+pkg+".gitMajor="+major,
			"-X "+pkg+".gitMinor="+minor,
			// A module download has no commit, and the default is an unexpanded git keyword.
			"-X "+pkg+".gitCommit=",
			"-X "+pkg+".gitTreeState=archive",
		)
	}
	return stamps
}
