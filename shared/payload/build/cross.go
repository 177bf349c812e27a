package build

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"coven/shared/debian"
	"coven/shared/host/linker"
	"coven/shared/payload"
)

// target is how Debian and GCC name an architecture.
type target struct{ triple, compilerPackage string }

var targets = map[string]target{
	"amd64": {"x86_64-linux-gnu", "gcc-x86-64-linux-gnu"},
	"arm64": {"aarch64-linux-gnu", "gcc-aarch64-linux-gnu"},
}

// Arches lists the values that Variant.Arch takes.
func Arches() []string { return slices.Sorted(maps.Keys(targets)) }

func (t target) compiler() string { return t.triple + "-gcc" }

// crossed returns the recipe for another architecture than the host's. The
// templates are the same on all, so the host's kubeadm still prints them.
func (r recipe) crossed(to string) (recipe, error) {
	if _, known := targets[to]; !known {
		return recipe{}, fmt.Errorf("this Coven builds no payload for %q; choose %s", to, strings.Join(Arches(), " or "))
	}
	r.manifest.Arch, r.outputs = to, slices.Clone(r.outputs)
	modules := map[*module]*module{}
	for i, o := range r.outputs {
		if o.Layer != nil {
			return recipe{}, fmt.Errorf("%s is made only for the host's architecture; leave it out, or build on a host that is %s", payload.StandIns, to)
		}
		if o.Addon != nil || o.Vendored != nil {
			continue
		}
		p := *o.Program
		if modules[p.Module] == nil {
			m := *p.Module
			m.Name, m.Arch = m.Name+"-"+to, to
			modules[p.Module] = &m
		}
		p.Module = modules[p.Module]
		r.outputs[i].Program = &p
	}
	return r, nil
}

func (r recipe) isCrossed() bool { return r.manifest.Arch != arch }

// checkCrossTools checks for what runc's static build for another architecture needs.
func checkCrossTools(ctx context.Context, to string) error {
	t := targets[to]
	_, noPkgConfig := exec.LookPath("pkg-config")
	// gcc echoes the bare name of a library that it cannot find.
	if libc, err := ask(ctx, nil, t.compiler(), "-print-file-name=libc.a"); err != nil || noPkgConfig != nil || !filepath.IsAbs(libc) {
		return fmt.Errorf("runc needs a C compiler for %s; run: sudo apt-get install pkg-config %s libc6-dev-%[1]s-cross", to, t.compilerPackage)
	}
	return nil
}

// sysroot is a folder of another architecture's packages, unpacked but not installed.
type sysroot struct {
	target
	dir string
	// apt is the folder that they were downloaded in.
	apt string
}

// fetchSysroot leaves the host's own list of architectures as it is.
func fetchSysroot(ctx context.Context, d debian.Distribution, to, work string) (sysroot, error) {
	s := sysroot{targets[to], filepath.Join(work, "root"), filepath.Join(work, "apt")}
	settings := fmt.Appendf(nil, "APT::Architecture %q; APT::Architectures { %[1]q; };\n", to)
	if err := writeSources(s.apt, []source{{"etc/apt/apt.conf.d/architecture", settings}}); err != nil {
		return s, err
	}
	debs, err := d.Download(ctx, s.apt, "", []string{"libseccomp-dev", "nftables", "iptables"})
	if err != nil {
		return s, fmt.Errorf("cannot fetch the packages for %s: %w, and that its sources have %[1]s", to, err)
	}
	for _, deb := range debs {
		if _, err := ask(ctx, nil, "dpkg-deb", "--extract", deb, s.dir); err != nil {
			return s, err
		}
	}
	return s, nil
}

// compilerScript adds the sysroot to the cross compiler. As flags, its path
// would be recorded in Go's cache and in the program's build ID.
//
//go:embed cross-cc.sh
var compilerScript string

// cgoEnv returns the settings with which the go command links against the sysroot.
func (s sysroot) cgoEnv() ([]string, error) {
	name := "coven-" + s.compiler()
	tools := filepath.Join(s.dir, "coven")
	if err := os.MkdirAll(tools, 0o755); err != nil {
		return nil, err
	}
	return []string{
		"CC=" + name, "PATH=" + tools + ":" + os.Getenv("PATH"), "COVEN_TRIPLE=" + s.triple, "COVEN_SYSROOT=" + s.dir,
		"PKG_CONFIG_LIBDIR=" + filepath.Join(s.dir, "usr/lib", s.triple, "pkgconfig"), "PKG_CONFIG_PATH=", "PKG_CONFIG_SYSROOT_DIR=",
	}, os.WriteFile(filepath.Join(tools, name), []byte(compilerScript), 0o755)
}

// nft is packNft for programs that cannot run here.
func (s sysroot) nft() (nft, error) {
	n := nft{files: slices.Concat(nftFiles(filepath.Join(s.dir, "usr/sbin/nft")), iptablesFiles(filepath.Join(s.dir, "usr/sbin", iptablesProgram)))}
	plugins := path.Join("/usr/lib", s.triple, "xtables")
	entries, err := os.ReadDir(filepath.Join(s.dir, plugins))
	if err != nil {
		return nft{}, err
	}
	for _, entry := range entries {
		plugin := path.Join(plugins, entry.Name())
		n.files = append(n.files, layerFile{path: plugin, mode: 0o644, source: filepath.Join(s.dir, plugin)})
	}
	var programs []string
	for _, f := range n.files {
		if f.source != "" {
			programs = append(programs, f.path)
		}
	}
	libraries, err := linker.Libraries(s.dir, programs...)
	for i, library := range libraries {
		source := filepath.Join(s.dir, library)
		if i == 0 {
			// The loader's usual path may be an absolute link, which leads out of the sysroot.
			source = s.loader(path.Base(library))
		} else if dir := path.Dir(library); !slices.Contains(n.libraryDirs, dir) {
			n.libraryDirs = append(n.libraryDirs, dir)
		}
		n.files = append(n.files, layerFile{path: library, mode: 0o755, source: source})
	}
	return n, err
}

// loader returns the dynamic loader's real file, which is in /lib before Debian 13.
func (s sysroot) loader(name string) string {
	merged := filepath.Join(s.dir, "usr/lib", s.triple, name)
	if _, err := os.Stat(merged); err == nil {
		return merged
	}
	return filepath.Join(s.dir, "lib", s.triple, name)
}

// prepareCross fetches the other architecture's packages, if what is to be made needs them.
func (b *builder) prepareCross(ctx context.Context, outputs []output, programs []*program) error {
	if !slices.ContainsFunc(programs, (*program).needsCgo) && !slices.ContainsFunc(outputs, output.needsNft) {
		return nil
	}
	b.report(Progress{Step: StepPackages})
	s, err := fetchSysroot(ctx, b.host.distribution, b.recipe.manifest.Arch, filepath.Join(b.work, "sysroot"))
	if err != nil {
		return err
	}
	n, err := s.nft()
	if err != nil {
		return fmt.Errorf("nft cannot go into kube-proxy's image: %w", err)
	}
	b.sysroot, b.host.nft.files, b.host.nft.libraryDirs = s, n.files, n.libraryDirs
	b.cgoEnv, err = s.cgoEnv()
	return err
}
