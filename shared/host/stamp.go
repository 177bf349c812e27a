package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// A stamp is the digest of a service's input files, taken by the service's own
// unit as it starts. It therefore tells what the running process read, whoever
// started it.

func stampPath(service string) string { return filepath.Join(RunDir, service+".inputs") }

func stampOf(inputs []string) []byte {
	var b strings.Builder
	for _, path := range inputs {
		// A missing file is an input like any other: its digest is that of no bytes.
		data, _ := os.ReadFile(path)
		fmt.Fprintf(&b, "%s  %s\n", Digest(data), path)
	}
	return []byte(b.String())
}

// Stamp records the inputs that the service is starting with.
func Stamp(service string, inputs []string) error {
	return Secret(stampPath(service), stampOf(inputs)).Write()
}

// ChangedInputs lists the inputs that differ from those the service started with.
func ChangedInputs(service string, inputs []string) []string {
	// Without a stamp nothing is known of the start, and all inputs count as changed.
	started, _ := os.ReadFile(stampPath(service))
	return changedSince(started, inputs)
}

func changedSince(started []byte, inputs []string) []string {
	var changed []string
	for _, path := range inputs {
		if !strings.Contains(string(started), string(stampOf([]string{path}))) {
			changed = append(changed, path)
		}
	}
	return changed
}
