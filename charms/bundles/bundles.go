// Package bundles holds the bundles that coven knows by name.
package bundles

import (
	"embed"
	"strings"
)

//go:embed *.yaml
var files embed.FS

// Read returns the bundle with a name such as "core".
func Read(name string) (text []byte, found bool) {
	text, err := files.ReadFile(name + ".yaml")
	return text, err == nil
}

// Names lists the bundles and overlays, sorted.
func Names() (names []string) {
	// An embedded folder can always be read.
	entries, _ := files.ReadDir(".")
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".yaml"))
	}
	return names
}
