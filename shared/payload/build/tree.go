package build

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"
)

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
