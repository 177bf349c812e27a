package sbom

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/package-url/packageurl-go"
	"golang.org/x/mod/module"

	"coven/shared/host"
)

// goTool has the settings of the go command that say where sources are.
type goTool struct{ GOROOT, GOVERSION, GOMODCACHE string }

// New returns an empty bill, which takes texts from the folders of the go command.
func New(ctx context.Context) (*Bill, error) {
	b := &Bill{components: map[string]*component{}}
	settings, err := host.Output(exec.CommandContext(ctx, "go", "env", "-json", "GOROOT", "GOVERSION", "GOMODCACHE"))
	if err != nil {
		return nil, fmt.Errorf("cannot find Go's sources: %w", err)
	}
	return b, json.Unmarshal([]byte(settings), &b.goTool)
}

// isOwn reports whether a program's main module is Coven, or one that the payload's build writes.
func isOwn(m debug.Module) bool {
	return m.Path == "coven" || strings.HasPrefix(m.Path, "coven.invalid/")
}

// addProgram adds all that Go linked into a program, and returns the package URLs.
func (b *Bill) addProgram(ctx context.Context, info *debug.BuildInfo) []string {
	var linked []debug.Module
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if !isOwn(*m) {
			linked = append(linked, *cmp.Or(m.Replace, m))
		}
	}
	purls := []string{b.addStandardLibrary(info.GoVersion)}
	for _, m := range linked {
		purls = append(purls, b.addModule(ctx, m, linked))
	}
	return purls
}

func goPURL(modulePath, version string) string {
	namespace, name := path.Split(modulePath)
	return packageurl.NewPackageURL(packageurl.TypeGolang, strings.TrimSuffix(namespace, "/"), name, version, nil, "").ToString()
}

func (b *Bill) addStandardLibrary(goVersion string) string {
	// The names of experiments may follow the version.
	release, _, _ := strings.Cut(goVersion, " ")
	url := "https://go.dev/dl/" + release + ".src.tar.gz"
	c := component{name: "stdlib", version: release, purl: goPURL("stdlib", strings.TrimPrefix(release, "go")), source: url, sourceURL: url}
	return b.add(c, func() ([]text, error) {
		if installed, _, _ := strings.Cut(b.goTool.GOVERSION, " "); installed != release {
			return nil, fmt.Errorf("the go command is %s; build every program with it", installed)
		}
		// Go's own tools and tests are linked into no program.
		texts, err := findTexts(os.DirFS(b.goTool.GOROOT), "src/cmd", "src/runtime/testdata", "test")
		if err == nil && !hasLicence(texts) {
			err = fmt.Errorf("%s has no LICENSE; install Go from https://go.dev/dl", b.goTool.GOROOT)
		}
		return texts, err
	})
}

// addModule adds m. If that has no licence, it takes the one of its closest parent among the modules in linked.
func (b *Bill) addModule(ctx context.Context, m debug.Module, linked []debug.Module) string {
	// Go has checked the form of the sum.
	sum, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(m.Sum, "h1:"))
	c := component{name: m.Path, version: m.Version, purl: goPURL(m.Path, m.Version), sha256: hex.EncodeToString(sum), source: "go mod download " + m.Path + "@" + m.Version}
	return b.add(c, func() ([]text, error) {
		texts, err := b.goTool.texts(ctx, m)
		for _, parent := range parents(m, linked) {
			if err != nil || hasLicence(texts) {
				break
			}
			var inherited []text
			inherited, err = b.goTool.texts(ctx, parent)
			for _, t := range inherited {
				if !t.nested {
					texts = append(texts, text{name: t.name + " of " + parent.Path, content: t.content})
				}
			}
		}
		if err == nil && !hasLicence(texts) {
			err = errors.New("it has no LICENSE or COPYING; take a version that has one, or do without the module")
		}
		return texts, err
	})
}

// parents returns the modules whose folder in the repository holds that of m, the closest first.
func parents(m debug.Module, modules []debug.Module) (found []debug.Module) {
	for folder := path.Dir(m.Path); folder != path.Dir(folder); folder = path.Dir(folder) {
		for _, other := range modules {
			if prefix, _, _ := module.SplitPathVersion(other.Path); prefix == folder && other.Path != m.Path {
				found = append(found, other)
			}
		}
	}
	return found
}

func (g goTool) texts(ctx context.Context, m debug.Module) ([]text, error) {
	dir, err := g.folder(ctx, m)
	if err != nil {
		return nil, err
	}
	return findTexts(os.DirFS(dir))
}

// folder returns a module's folder in the module cache. It downloads the module only if the cache has been cleaned since the build.
func (g goTool) folder(ctx context.Context, m debug.Module) (string, error) {
	escapedPath, pathErr := module.EscapePath(m.Path)
	escapedVersion, versionErr := module.EscapeVersion(m.Version)
	if pathErr != nil || versionErr != nil || m.Sum == "" {
		return "", errors.New("it was built from a folder; require a published version")
	}
	dir := filepath.Join(g.GOMODCACHE, escapedPath+"@"+escapedVersion)
	if !host.Exists(dir) {
		if _, err := host.Output(exec.CommandContext(ctx, "go", "-C", "/", "mod", "download", m.Path+"@"+m.Version)); err != nil {
			return "", fmt.Errorf("the module cache lacks it: %w; check the network and GOPROXY", err)
		}
	}
	sum, err := os.ReadFile(filepath.Join(g.GOMODCACHE, "cache/download", escapedPath, "@v", escapedVersion+".ziphash"))
	if err != nil || strings.TrimSpace(string(sum)) != m.Sum {
		return "", fmt.Errorf("the module cache does not have it with the checksum %s; run \"go clean -modcache\"", m.Sum)
	}
	return dir, nil
}
