package host

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Dpkg reads dpkg's and apt's files, and starts no process. The zero value reads
// this machine's. It is not for concurrent use.
type Dpkg struct {
	// Root stands in for "/".
	Root string

	read      fs.FileInfo
	installed map[string]bool
}

func (d *Dpkg) path(name string) string { return filepath.Join("/", d.Root, name) }

// HasApt reports whether the machine can install packages.
func (d *Dpkg) HasApt() bool {
	return Exists(d.path("usr/bin/apt-get")) && Exists(d.path("var/lib/dpkg/status"))
}

// Missing lists the names that no fully installed package has or provides.
func (d *Dpkg) Missing(names []string) ([]string, error) {
	path := d.path("var/lib/dpkg/status")
	if !Exists(path) {
		return names, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("cannot list the installed packages: %w", err)
	}
	if d.read == nil || !os.SameFile(info, d.read) || !info.ModTime().Equal(d.read.ModTime()) || info.Size() != d.read.Size() {
		status, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("cannot list the installed packages: %w", err)
		}
		d.read, d.installed = info, installedIn(string(status))
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return d.installed[name] }), nil
}

func installedIn(status string) map[string]bool {
	installed := map[string]bool{}
	for stanza := range strings.SplitSeq(status, "\n\n") {
		var names []string
		whole := false
		for line := range strings.Lines(stanza) {
			switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); field {
			case "Package", "Provides":
				names = append(names, strings.Split(value, ", ")...)
			case "Status":
				whole = strings.HasSuffix(value, " ok installed") || strings.HasSuffix(value, " ok triggers-pending")
			}
		}
		for _, versioned := range names {
			if name, _, _ := strings.Cut(versioned, " "); whole {
				installed[strings.Clone(name)] = true
			}
		}
	}
	return installed
}

// Interrupted reports whether dpkg's journal holds entries, as it does while
// dpkg runs and after it was cut short. apt then refuses to work.
func (d *Dpkg) Interrupted() bool { return Glob(d.path("var/lib/dpkg/updates/[0-9]*")) != nil }

// HasLists reports whether apt knows of any package that it could fetch.
func (d *Dpkg) HasLists() bool { return Glob(d.path("var/lib/apt/lists/*_Packages*")) != nil }
