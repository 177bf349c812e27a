// Package corpus holds frozen specs, each with the digests of what it renders.
// The test that renders them is beside the master's phases. See docs/formats.md.
package corpus

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"coven/shared/host"
	"coven/shared/node"
	"coven/shared/payload"
	"coven/shared/spec"
	"coven/test/source"
)

// Entry is a stored spec, with all else that its files depend on.
type Entry struct {
	// Versions are those of the cluster's payload. The kubeadm of that minor version renders.
	Versions payload.Manifest `json:"versions"`
	Facts    node.Facts       `json:"facts"`
	// Resolver is the machines' /etc/resolv.conf.
	Resolver string `json:"resolver"`
	// Secrets are the values that the spec names by their digests.
	Secrets []string  `json:"secrets,omitempty"`
	Spec    spec.Spec `json:"spec"`
}

func path(name string) string { return filepath.Join(source.Top(), "test", "corpus", "testdata", name) }

// Names lists the entries.
func Names() (names []string) {
	// The pattern is well formed, which is all that Glob can object to.
	files, _ := filepath.Glob(path("*.json"))
	for _, file := range files {
		names = append(names, strings.TrimSuffix(filepath.Base(file), ".json"))
	}
	return names
}

// Read returns an entry, and what it rendered when it was frozen: nil if it is not yet.
func Read(name string) (e Entry, frozen Digests, err error) {
	if err := json.Unmarshal(host.Content(path(name+".json")), &e); err != nil {
		return e, nil, fmt.Errorf("cannot read corpus entry %s: %w", name, err)
	}
	if !host.Exists(path(name + ".digests")) {
		return e, nil, nil
	}
	frozen, file := Digests{}, ""
	for line := range strings.Lines(string(host.Content(path(name + ".digests")))) {
		line = strings.TrimSuffix(line, "\n")
		if rest, indented := strings.CutPrefix(line, " "); indented {
			digest, field, _ := strings.Cut(rest, " ")
			frozen[file][field] = digest
		} else {
			file, frozen[line] = line, Fields{}
		}
	}
	return e, frozen, nil
}

// Freeze stores what a new entry renders. It never replaces a file.
func Freeze(name string, d Digests) error {
	var text strings.Builder
	for _, file := range slices.Sorted(maps.Keys(d)) {
		fmt.Fprintln(&text, file)
		for _, field := range slices.Sorted(maps.Keys(d[file])) {
			fmt.Fprintf(&text, " %s %s\n", d[file][field], field)
		}
	}
	if host.Exists(path(name + ".digests")) {
		return fmt.Errorf("cannot freeze %s again: %w", name, os.ErrExist)
	}
	return host.Public(path(name+".digests"), []byte(text.String())).Write()
}

// Seal is the digest of both files of an entry.
func Seal(name string) string {
	return host.Digest(slices.Concat(host.Content(path(name+".json")), host.Content(path(name+".digests"))))[:32]
}

// Digests has the fields of each file, or object, by the unit and the file's name.
type Digests map[string]Fields

// Changes names each field that differs.
func Changes(frozen, now Digests) (changes []string) {
	for _, file := range keys(frozen, now) {
		switch {
		case frozen[file] == nil:
			changes = append(changes, file+" is new")
		case now[file] == nil:
			changes = append(changes, file+" is gone")
		default:
			for _, field := range keys(frozen[file], now[file]) {
				if how := change(frozen[file][field], now[file][field]); how != "" {
					changes = append(changes, fmt.Sprintf("%s: %s %s", file, field, how))
				}
			}
		}
	}
	return changes
}

func change(was, is string) string {
	switch {
	case was == is:
		return ""
	case was == "":
		return "is new"
	case is == "":
		return "is gone"
	}
	return "has changed"
}

func keys[V any](a, b map[string]V) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}
