package build

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"

	"coven/shared/payload"
)

// oldestKubernetes is the first release in which all that Coven configures is stable.
const oldestKubernetes = "v1.33"

// Origin is a build of Kubernetes other than the pinned ones. One of Source,
// Binaries and Release is set.
type Origin struct {
	// Source is a Kubernetes tree. Version overrides the one that git gives it.
	Source, Version string
	// Binaries is a folder of built programs.
	Binaries string
	// Release is a version or a marker such as "stable-1.37", to be fetched from Mirror.
	Release, Mirror string
}

// programs returns a folder with Kubernetes' programs. No other build changes it until unlock is called.
func (o Origin) programs(ctx context.Context, opts Options, oldestGo string) (dir string, unlock func(), err error) {
	if o.Binaries != "" {
		dir, err = filepath.Abs(o.Binaries)
		return dir, func() {}, err
	}
	if o.Source != "" {
		if o.Source, err = filepath.Abs(o.Source); err != nil {
			return "", nil, err
		}
	}
	c, err := openCache(opts.Cache)
	if err != nil {
		return "", nil, err
	}
	own := cache(c.path("origins", digest(o.Source, o.Mirror)))
	if unlock, err = own.lock(ctx, func() { opts.Progress(Progress{Step: StepWaiting}) }); err != nil {
		return "", nil, err
	}
	if o.Source != "" {
		dir, err = o.compile(ctx, own.path(), opts, oldestGo)
	} else {
		dir, err = o.download(ctx, own.path(), opts)
	}
	if err != nil {
		unlock()
	}
	return dir, unlock, err
}

// containerized lists the programs that run in images, which have no C library.
var containerized = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"}

// kubernetesPrograms lists what an Origin must supply.
func kubernetesPrograms(v Variant) (programs []program) {
	for _, name := range append([]string{"kubeadm", "kubelet", "kubectl"}, containerized...) {
		programs = append(programs, command(name))
	}
	if slices.Contains(v.With, payload.Suite) {
		programs = append(programs, suiteProgram, suiteRunner)
	}
	return programs
}

// externalBuild is Kubernetes' programs as an Origin supplied them.
type externalBuild struct {
	version  string
	programs map[string]*program
}

func inspectBuild(ctx context.Context, dir string, wanted []program) (b externalBuild, err error) {
	b.programs = map[string]*program{}
	var missing []string
	for _, p := range wanted {
		file := filepath.Join(dir, p.Name)
		sum, _, err := payload.Checksum(file)
		if errors.Is(err, os.ErrNotExist) {
			missing = append(missing, p.Name)
			continue
		}
		if err == nil {
			err = checkProgram(file)
		}
		if err != nil {
			return b, fmt.Errorf("cannot use %s: %w", file, err)
		}
		b.programs[p.Name] = &program{Name: p.Name, File: file, SHA256: sum}
	}
	if missing != nil {
		return b, fmt.Errorf("%s lacks %s; name a folder that has them all, such as _output/bin of a built tree", dir, strings.Join(missing, ", "))
	}
	if b.version, err = ask(ctx, []string{}, b.programs["kubeadm"].File, "version", "--output=short"); err != nil {
		return b, err
	}
	if err := checkVersion(b.version); err != nil {
		return b, fmt.Errorf("cannot use the kubeadm in %s: %w; build it with the tree's make, or use --source", dir, err)
	}
	for _, name := range append([]string{"kubelet"}, containerized...) {
		banner, err := ask(ctx, []string{}, b.programs[name].File, "--version")
		if err != nil {
			return b, err
		}
		if version := strings.TrimPrefix(banner, "Kubernetes "); !payload.SameMinor(version, b.version) {
			return b, fmt.Errorf("in %s, kubeadm is %s and %s is %s; build them all from one tree", dir, b.version, name, version)
		}
	}
	return b, nil
}

func checkVersion(version string) error {
	whole := strings.HasPrefix(version, semver.Canonical(version))
	if !semver.IsValid(version) || !whole || semver.Compare(semver.MajorMinor(version), oldestKubernetes) < 0 {
		return fmt.Errorf("its version is %q, and Coven needs one like v1.37.0, from %s on", version, oldestKubernetes)
	}
	return nil
}

func checkProgram(path string) error {
	file, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("it is no Linux program (%w); build it for linux/%s", err, arch)
	}
	defer file.Close()
	if want := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]; want != elf.EM_NONE && file.Machine != want {
		return fmt.Errorf("it is for %s; build it for linux/%s, or build the payload on such a host", file.Machine, arch)
	}
	dynamic := slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if dynamic && slices.Contains(containerized, filepath.Base(path)) {
		return errors.New("it needs a C library, which its image lacks; build it with CGO_ENABLED=0")
	}
	return nil
}

// pinsFor picks the pins whose etcd suits a Kubernetes version: the newest that are not newer than it.
func pinsFor(version string) string {
	for _, r := range releases {
		if semver.Compare("v"+r.minor, semver.MajorMinor(version)) <= 0 {
			return r.minor
		}
	}
	return releases[len(releases)-1].minor
}

// compile builds a tree as it is on disk, and writes nothing in it. The programs
// stay in dir, where the go command links again only those that changed.
func (o Origin) compile(ctx context.Context, dir string, opts Options, oldestGo string) (string, error) {
	goMod, _ := os.ReadFile(filepath.Join(o.Source, "go.mod"))
	if modfile.ModulePath(goMod) != kubernetesModule {
		return "", fmt.Errorf("%s has no go.mod of %s; name the top of a Kubernetes tree", o.Source, kubernetesModule)
	}
	version, err := o.treeVersion(ctx)
	if err != nil {
		return "", err
	}
	tool, err := findGo(ctx, oldestGo)
	if err != nil {
		return "", err
	}
	workspace := filepath.Join(o.Source, "go.work")
	if _, err := os.Stat(workspace); err != nil {
		workspace = "off"
	}
	c := &compilation{
		goTool: tool, module: &module{Name: "kubernetes", Flags: goFlags(sharedTags, kubernetesStamps(version)...)},
		src: o.Source, dir: dir, meter: newMeter(opts.Progress, 1), finished: func(*program, string) error { return nil },
		// With no -mod flag, the go command uses the tree's vendor folder.
		env: []string{"GOFLAGS=", "GOWORK=" + workspace},
	}
	for _, p := range kubernetesPrograms(opts.Variant) {
		c.programs = append(c.programs, &p)
	}
	defer func() { _ = os.RemoveAll(filepath.Join(dir, "tmp")) }()
	if err := c.prepare(ctx); err != nil {
		return "", err
	}
	return filepath.Join(dir, "out"), c.run(ctx)
}

// treeVersion returns the tree's version, without a mark for uncommitted changes. The version is linked into every
// program, so the first edit would otherwise change and restart them all.
func (o Origin) treeVersion(ctx context.Context) (string, error) {
	version := o.Version
	if version == "" {
		described, err := ask(ctx, nil, "git", "-C", o.Source, "describe", "--tags", "--match=v[0-9]*", "--abbrev=14")
		if err != nil {
			return "", fmt.Errorf("cannot tell the version of %s: %w; fetch its tags, or give --source-version", o.Source, err)
		}
		version = fromDescription(described)
	}
	version = "v" + strings.TrimPrefix(version, "v")
	if err := checkVersion(version); err != nil {
		return "", fmt.Errorf("cannot build %s: %w; give another with --source-version", o.Source, err)
	}
	return version, nil
}

var description = regexp.MustCompile(`^(.+)-(\d+)-g([0-9a-f]+)$`)

// fromDescription turns the output of "git describe" into a semantic version that does not sort before its tag.
func fromDescription(described string) string {
	parts := description.FindStringSubmatch(described)
	switch {
	case parts == nil:
		return described
	case semver.Prerelease(parts[1]) != "":
		return parts[1] + "." + parts[2] + "+" + parts[3]
	}
	return parts[1] + "+" + parts[2] + "." + parts[3]
}
