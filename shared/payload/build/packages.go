package build

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"coven/shared/atomicfile"
	"coven/shared/debian"
)

// A finished file does not tell which of the distribution's packages went into it. So the build notes them in the
// cache, under the file's checksum. That leaves the payload and its ID as they are.

// takesPackages reports whether some of the output comes from the distribution's packages.
func (o output) takesPackages() bool {
	return o.needsNft() || o.Program.needsCgo() || o.Layer != nil && o.Layer.Packages != nil
}

func (o output) sameFile(other output) bool { return o.File.Path == other.File.Path }

func (c cache) packagesPath(sha256 string) string { return c.path("parts", sha256+".packages") }

// packages returns the packages that went into the file with the checksum.
func (c cache) packages(sha256 string) (packages []debian.Package, err error) {
	data, err := os.ReadFile(c.packagesPath(sha256))
	if err == nil {
		err = json.Unmarshal(data, &packages)
	}
	return packages, err
}

func (c cache) putPackages(sha256 string, packages []debian.Package) error {
	data, err := json.Marshal(packages)
	if err != nil {
		return err
	}
	return atomicfile.Write(c.packagesPath(sha256), 0o644, atomicfile.From(bytes.NewReader(data)))
}

// notePackages keeps the list of the packages in an output that this build has made.
func (b *builder) notePackages(ctx context.Context, o output) error {
	packages, err := b.packagesIn(ctx, o)
	if err != nil {
		return fmt.Errorf("cannot tell which packages are in %s: %w", o.File.Path, err)
	}
	made, err := b.cache.part(o.key(b.host))
	if err != nil {
		return err
	}
	return b.cache.putPackages(made.SHA256, packages)
}

// packagesIn returns the packages in an output. For an image or a layer, their files are paths in it.
func (b *builder) packagesIn(ctx context.Context, o output) ([]debian.Package, error) {
	if o.Layer != nil {
		packages, err := debian.Downloaded(ctx, packagesFolder(filepath.Join(b.work, o.key(b.host))))
		for _, p := range packages {
			for i, file := range p.Files {
				p.Files[i] = "/" + merged(file[1:])
			}
		}
		return packages, err
	}
	installed, err := debian.Installed(ctx)
	if err != nil {
		return nil, err
	}
	owners := owners{}
	owners.add("/", installed)
	if b.recipe.isCrossed() {
		fetched, err := debian.Downloaded(ctx, b.sysroot.apt)
		if err != nil {
			return nil, err
		}
		owners.add(b.sysroot.dir, fetched)
	}
	if o.needsNft() {
		return owners.of(b.host.nft.files)
	}
	// runc is the only program with C in it.
	libraries := []string{"libc.a", "libgcc.a", "libseccomp.a"}
	if b.recipe.isCrossed() {
		libraries[2] = filepath.Join(b.sysroot.dir, "usr/lib", b.sysroot.triple, libraries[2])
	}
	return owners.ofLinked(ctx, b.recipe.manifest.Arch, libraries)
}

// StartupPackages returns the packages whose code the C compiler for an architecture puts in every program that it links.
func StartupPackages(ctx context.Context, target string) ([]debian.Package, error) {
	installed, err := debian.Installed(ctx)
	if err != nil {
		return nil, err
	}
	owners := owners{}
	owners.add("/", installed)
	return owners.ofLinked(ctx, target, []string{"crt1.o", "crtbegin.o"})
}

// owners has the package of each file on the host.
type owners map[string]*debian.Package

// add takes in packages that are unpacked under root.
func (o owners) add(root string, packages []debian.Package) {
	folders := map[string]string{}
	for i, p := range packages {
		for _, file := range p.Files {
			// A package may list a file under /lib, which is a link to /usr/lib.
			folder, name := filepath.Split(filepath.Join(root, file))
			if _, known := folders[folder]; !known {
				// A folder that is gone holds no file to ask about.
				folders[folder], _ = filepath.EvalSymlinks(folder)
			}
			o[filepath.Join(folders[folder], name)] = &packages[i]
		}
	}
}

// of returns the packages that the files are copied from, each with only the paths of those copies.
func (o owners) of(files []layerFile) (packages []debian.Package, err error) {
	for _, f := range files {
		if f.source == "" {
			continue
		}
		source, err := filepath.EvalSymlinks(f.source)
		if err != nil {
			return nil, err
		}
		owner := o[source]
		if owner == nil {
			return nil, fmt.Errorf("no package holds %s; make the release on a host that has this file from its distribution", f.source)
		}
		i := slices.IndexFunc(packages, func(p debian.Package) bool { return p.Name == owner.Name && p.Arch == owner.Arch })
		if i < 0 {
			i, packages = len(packages), append(packages, *owner)
			packages[i].Files = nil
		}
		if f.path != "" {
			packages[i].Files = append(packages[i].Files, f.path)
		}
	}
	return packages, nil
}

// ofLinked returns the packages of the files that the C compiler for an architecture links under these names.
func (o owners) ofLinked(ctx context.Context, target string, names []string) ([]debian.Package, error) {
	compiler := "gcc"
	if target != arch {
		compiler = targets[target].compiler()
	}
	var files []layerFile
	for _, name := range names {
		// gcc echoes an absolute path.
		path, err := ask(ctx, nil, compiler, "-print-file-name="+name)
		if err != nil {
			return nil, err
		}
		files = append(files, layerFile{source: path})
	}
	return o.of(files)
}
