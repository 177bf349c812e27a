package build

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"coven/shared/debian"
	"coven/shared/payload"
)

// Provenance says where a file of a payload comes from, apart from what Go records in a program.
type Provenance struct {
	// Module is the Go module that a template comes from.
	Module *debug.Module
	// Written lists the files of an image or a layer whose text is Coven's.
	Written []string
	// Packages are linked into a program. In an image or a layer, each supplies the paths in its Files.
	Packages []debian.Package
}

// Trace finds a payload of this Coven's default pins in the cache. It returns that folder, and the provenance of each file by its path.
func Trace(ctx context.Context, root string, p *payload.Payload) (*payload.Payload, map[string]Provenance, error) {
	v := Variant{Arch: p.Arch}
	if p.HasSuite() {
		v.With = append(v.With, payload.Suite)
	}
	if p.HasStandIns() {
		v.With = append(v.With, payload.StandIns)
	}
	r, err := pinnedRecipe(v)
	if err != nil {
		return nil, nil, err
	}
	built, ok := r.cached(ctx, root)
	if !ok || built.ID != p.ID {
		return nil, nil, fmt.Errorf("cannot trace payload %s: it is not the one that %q gives", p.Dir, v.Command())
	}
	traced, err := r.trace(ctx, root, built)
	return built, traced, err
}

func (r recipe) trace(ctx context.Context, root string, p *payload.Payload) (map[string]Provenance, error) {
	c, err := openCache(root)
	if err != nil {
		return nil, err
	}
	traced := map[string]Provenance{}
	for _, o := range r.outputs {
		from, err := o.provenance()
		if file, _ := p.File(o.File.Path); err == nil && o.takesPackages() {
			if from.Packages, err = c.packages(file.SHA256); err != nil {
				from.Packages, err = r.retrace(ctx, c, o, p)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("cannot trace %s: %w", o.File.Path, err)
		}
		traced[o.File.Path] = from
	}
	return traced, nil
}

// provenance returns all that the recipe itself tells.
func (o output) provenance() (from Provenance, err error) {
	var files []layerFile
	switch {
	case o.Vendored != nil:
		from.Module = o.Vendored.module()
	case o.Addon != nil:
		from.Module, err = o.Program.Module.pinned(kubernetesModule)
	case o.Image != nil:
		files = o.Image.files("program", nft{files: nftFiles("nft")})
	case o.Layer != nil:
		files = o.Layer.Files
	}
	for _, f := range files {
		if f.source == "" && f.link == "" {
			from.Written = append(from.Written, f.path)
		}
	}
	return from, err
}

func (v vendored) module() *debug.Module {
	path, version, _ := strings.Cut(v.Module, "@")
	return &debug.Module{Path: path, Version: version, Sum: v.Sum}
}

// pinned returns the version and checksum of a module that m requires.
func (m *module) pinned(path string) (*debug.Module, error) {
	p, err := parsePins(m.Files[0].Data)
	if err != nil {
		return nil, err
	}
	v, err := pinnedTemplate(p, m.Files[1].Data, path, nil)
	if err != nil {
		return nil, err
	}
	return v.module(), nil
}

// retrace finds the packages of an output when the cache lacks their list. It makes the output again in a scratch
// cache. If that gives the payload's bytes, the same packages are in both.
func (r recipe) retrace(ctx context.Context, c cache, o output, p *payload.Payload) ([]debian.Package, error) {
	dir, err := os.MkdirTemp("", "coven-trace-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	r.outputs = []output{o}
	h, err := inspectHost(ctx, r)
	if err != nil {
		return nil, err
	}
	b := builder{recipe: r, host: h, cache: cache(dir), report: func(Progress) {}}
	if err := errors.Join(os.Mkdir(b.cache.path("parts"), 0o755), b.run(ctx, b.cache.path("payload")), b.unnoted); err != nil {
		return nil, err
	}
	file, _ := p.File(o.File.Path)
	packages, err := b.cache.packages(file.SHA256)
	if err != nil {
		return nil, fmt.Errorf("the cache does not list its packages, and today's give other bytes; delete %s and %s, and try again", c.partPath(o.key(h)), p.Dir)
	}
	return packages, c.putPackages(file.SHA256, packages)
}
