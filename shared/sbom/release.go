package sbom

import (
	"archive/zip"
	"bytes"
	"context"
	"debug/buildinfo"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"runtime/debug"
	"slices"

	"coven/shared/debian"
	"coven/shared/host"
	"coven/shared/payload/build"
)

// These match the files of Coven's own that are not programs. Any other file fails the build, until a component accounts for it.
var (
	ownInRelease = regexp.MustCompile(`^share/(doc/coven/.*\.(md|yaml)|coven/(bundles|charms)/[^/]*\.yaml)$`)
	ownInCharm   = regexp.MustCompile(`^([^/]*\.yaml|README\.md|version|` + regexp.QuoteMeta(LicencesName) + `)$`)
)

// AddRelease adds the files of a release's archive, and those inside its charms.
func (b *Bill) AddRelease(ctx context.Context, tree fs.FS) error {
	files, err := b.readTree(ctx, tree, "the release", ownInRelease)
	b.files = append(b.files, files...)
	return err
}

// readTree skips symbolic links, which have no content. where names the tree in errors.
func (b *Bill) readTree(ctx context.Context, tree fs.FS, where string, own *regexp.Regexp) (files []file, err error) {
	err = fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		f := file{path: name, sha256: host.Digest(content)}
		if info, notGo := buildinfo.Read(bytes.NewReader(content)); notGo == nil {
			f.madeOf, err = b.addOwnProgram(ctx, info)
		} else if path.Ext(name) == ".charm" {
			var charm *zip.Reader
			if charm, err = zip.NewReader(bytes.NewReader(content), int64(len(content))); err == nil {
				f.inside, err = b.readTree(ctx, charm, name, ownInCharm)
			}
		} else if !own.MatchString(name) {
			b.unaccounted(name, where)
		}
		if err != nil {
			return fmt.Errorf("cannot read %s in %s: %w", name, where, err)
		}
		files = append(files, f)
		return nil
	})
	return files, err
}

func (b *Bill) unaccounted(name, where string) {
	b.problems = append(b.problems, fmt.Errorf("no component accounts for %s in %s; leave it out, or tell shared/sbom where it comes from", name, where))
}

// addOwnProgram is addProgram for one that the Makefile built. If it has C in it, its libraries are the machine's, and are
// not shipped. Only the C compiler's start-up code is.
func (b *Bill) addOwnProgram(ctx context.Context, info *debug.BuildInfo) ([]string, error) {
	purls := b.addProgram(ctx, info)
	if !usesC(info) {
		return purls, nil
	}
	d, err := debian.Host()
	if err != nil {
		return nil, err
	}
	packages, err := build.StartupPackages(ctx, setting(info, "GOARCH"))
	for _, p := range packages {
		purls = append(purls, b.addPackage(d, p))
	}
	return purls, err
}

func usesC(info *debug.BuildInfo) bool { return setting(info, "CGO_ENABLED") == "1" }

func setting(info *debug.BuildInfo, key string) string {
	if i := slices.IndexFunc(info.Settings, func(s debug.BuildSetting) bool { return s.Key == key }); i >= 0 {
		return info.Settings[i].Value
	}
	return ""
}

// ProgramLicences returns the licence texts of all that is in some of Coven's programs, as Bill.Licences does.
func ProgramLicences(ctx context.Context, title string, programs []string) ([]byte, error) {
	b, err := New(ctx)
	if err != nil {
		return nil, err
	}
	for _, program := range programs {
		info, err := buildinfo.ReadFile(program)
		if err == nil {
			_, err = b.addOwnProgram(ctx, info)
		}
		if err != nil {
			return nil, err
		}
	}
	return b.Licences(title)
}
