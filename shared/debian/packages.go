package debian

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"coven/shared/host"
)

// Package is a binary package, with what a bill of materials says of it.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Arch    string `json:"arch"`
	// Sources are its source package, and then those whose code was built into it.
	Sources []Source `json:"sources"`
	// Copyright is the text of its copyright file, or empty if it has none.
	Copyright string `json:"copyright"`
	// Files are absolute paths.
	Files []string `json:"files,omitempty"`
}

// Source is a source package.
type Source struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// fieldsFormat has dpkg print the line that parseFields reads.
const fieldsFormat = `${Package}\t${Version}\t${Architecture}\t${source:Package} (= ${source:Version}), ${Built-Using}\n`

var sourcePattern = regexp.MustCompile(`([^ ,]+) \(= ([^)]+)\)`)

func parseFields(line string) (Package, error) {
	fields := strings.Split(line, "\t")
	if len(fields) != 4 {
		return Package{}, fmt.Errorf("dpkg describes a package as %q, which is not the format that it was asked for", line)
	}
	p := Package{Name: fields[0], Version: fields[1], Arch: fields[2]}
	for _, match := range sourcePattern.FindAllStringSubmatch(fields[3], -1) {
		p.Sources = append(p.Sources, Source{match[1], match[2]})
	}
	return p, nil
}

func (p Package) docFolder() string { return "/usr/share/doc/" + p.Name }

// Installed lists the host's packages.
func Installed(ctx context.Context) (packages []Package, err error) {
	listing, err := host.Output(command(ctx, "dpkg-query", "--show", "--showformat", fieldsFormat+"${db-fsys:Files}"))
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(listing) {
		line = strings.TrimSuffix(line, "\n")
		if file, isFile := strings.CutPrefix(line, " "); isFile && len(packages) > 0 {
			last := &packages[len(packages)-1]
			last.Files = append(last.Files, file)
			continue
		}
		p, err := parseFields(line)
		if err != nil {
			return nil, err
		}
		// A missing file matters only for a package that is shipped, and the bill reports it then.
		text, _ := os.ReadFile(p.docFolder() + "/copyright")
		p.Copyright = string(text)
		packages = append(packages, p)
	}
	return packages, nil
}

// Downloaded lists the packages that Download fetched into work.
func Downloaded(ctx context.Context, work string) (packages []Package, err error) {
	debs, err := downloadedFiles(work)
	if err != nil {
		return nil, err
	}
	texts, links := map[string]string{}, map[string]string{}
	for _, deb := range debs {
		p, err := readPackage(ctx, deb, texts, links)
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", filepath.Base(deb), err)
		}
		packages = append(packages, p)
	}
	for i, p := range packages {
		// The folder may be a link to that of another package from the same source, and that one may be a link too.
		folder := p.docFolder()
		for hops := 0; links[folder] != "" && hops < len(packages); hops++ {
			folder = path.Join("/usr/share/doc", path.Base(links[folder]))
		}
		packages[i].Copyright = texts[folder]
	}
	return packages, nil
}

// readPackage reads a .deb file. It adds copyright files to texts by their folders, and symbolic links to links.
func readPackage(ctx context.Context, deb string, texts, links map[string]string) (Package, error) {
	fields, err := host.Output(command(ctx, "dpkg-deb", "--show", "--showformat", fieldsFormat, deb))
	if err != nil {
		return Package{}, err
	}
	p, err := parseFields(strings.TrimSuffix(fields, "\n"))
	if err != nil {
		return Package{}, err
	}
	content, err := host.Output(command(ctx, "dpkg-deb", "--fsys-tarfile", deb))
	if err != nil {
		return Package{}, err
	}
	for entries := tar.NewReader(strings.NewReader(content)); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return p, nil
		} else if err != nil {
			return Package{}, err
		}
		name := path.Join("/", header.Name)
		switch {
		case header.Typeflag == tar.TypeDir:
			continue
		case header.Typeflag == tar.TypeSymlink:
			links[name] = header.Linkname
		case path.Base(name) == "copyright":
			text, err := io.ReadAll(entries)
			if err != nil {
				return Package{}, err
			}
			texts[path.Dir(name)] = string(text)
		}
		p.Files = append(p.Files, name)
	}
}
