package build

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"coven/shared/payload"
)

// format is part of every cache key. Raise it when a change to this package's
// code gives other bytes for the same recipe.
const format = 1

// module is a Go module whose programs one go command builds.
type module struct {
	Name string
	// Files are go.mod and go.sum.
	Files []source
	Flags []string
	Cgo   bool
	// Arch is empty for the host's.
	Arch string
}

func (m *module) arch() string { return cmp.Or(m.Arch, arch) }

// standalone reports whether the module depends on no other, and so has no go.sum.
func (m *module) standalone() bool { return len(m.Files) == 1 }

// program is a main package of a module.
type program struct {
	Name    string
	Module  *module
	Package string
	// Sources are the program's files, if no pinned module supplies them.
	Sources []source
	// Test makes it the package's test program.
	Test bool
	// File and SHA256 are set in place of Module for a prebuilt program.
	File, SHA256 string
}

// importPath is the go command's name for the main package.
func (p *program) importPath() string {
	if p.Test {
		return p.Package + ".test"
	}
	return p.Package
}

func (p *program) needsCgo() bool { return p != nil && p.Module != nil && p.Module.Cgo }

// output is one file of the payload: a program, an image or a layer that holds the program, an add-on template
// that the program prints, or a vendored template, which has no program.
type output struct {
	// File lacks the checksum and the size.
	File     payload.File
	Program  *program
	Image    *image
	Addon    *addon
	Layer    *layer
	Vendored *vendored
}

// recipe is everything about a payload that is fixed when Coven is compiled.
type recipe struct {
	// goVersion is the oldest Go that can build it.
	goVersion string
	// manifest lacks the files.
	manifest payload.Manifest
	outputs  []output
}

// digest hashes a list of inputs into a cache key. The values must hold no pointers, which print as addresses. The
// names of their types and fields are hashed too, so renaming one makes every cache rebuild that part.
func digest(inputs ...any) string {
	hash := sha256.New()
	for _, input := range inputs {
		// Raw sources skip the formatter, which is slow on long byte slices.
		if sources, ok := input.([]source); ok {
			for _, s := range sources {
				_, _ = fmt.Fprintf(hash, "%q %d\n%s", s.Path, len(s.Data), s.Data)
			}
			continue
		}
		_, _ = fmt.Fprintf(hash, "%#v\n", input)
	}
	return hex.EncodeToString(hash.Sum(nil))[:16]
}

func (p *program) key(h host) string {
	if p.Module == nil {
		return p.Name + "-" + p.SHA256[:16]
	}
	m := p.Module
	return p.Name + "-" + digest(format, m.arch(), h.goTool.version, m.Files, m.Flags, m.Cgo, p.Package, p.Sources)
}

func (o output) key(h host) string {
	if o.Vendored != nil {
		return o.File.Part + "-template-" + digest(format, *o.Vendored)
	}
	program := o.Program.key(h)
	switch {
	case o.needsNft():
		return o.Program.Name + "-image-" + digest(program, *o.Image, h.nft.digest)
	case o.Image != nil:
		return o.Program.Name + "-image-" + digest(program, *o.Image)
	case o.Layer != nil && o.Layer.Packages != nil:
		return o.Program.Name + "-layer-" + digest(program, *o.Layer, h.distribution)
	case o.Layer != nil:
		return o.Program.Name + "-layer-" + digest(program, *o.Layer)
	case o.Addon != nil:
		return o.Addon.Name + "-template-" + digest(program, *o.Addon)
	}
	return program
}

// key names the payload that the recipe gives on h. With the zero host it names
// the recipe alone.
func (r recipe) key(h host) string {
	inputs := []any{r.manifest}
	for _, o := range r.outputs {
		inputs = append(inputs, o.File, o.key(h))
	}
	return digest(inputs...)
}

func (o output) needsNft() bool { return o.Image != nil && o.Image.NeedsNft }

// derived reports whether the output is made from its program by write.
func (o output) derived() bool { return o.Image != nil || o.Addon != nil || o.Layer != nil }

// write makes a derived output at dst, from its program's binary.
func (o output) write(ctx context.Context, h host, arch, binary, dst string) error {
	if o.Addon != nil {
		return o.Addon.write(ctx, binary, dst)
	}
	if o.Layer != nil {
		return createFile(dst, func(w io.Writer) error { return o.Layer.write(ctx, h.distribution, binary, packagesFolder(dst), w) })
	}
	return o.Image.write(ctx, arch, binary, h.nft, dst)
}

// packagesFolder is where the packages of the layer at dst are downloaded.
func packagesFolder(dst string) string { return dst + ".packages" }
