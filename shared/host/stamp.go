package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// A stamp is a file with the digests of a service's input files. The service's own unit writes it as it starts, so
// it tells what the running process read, whoever started it.

func stampPath(service string) string { return filepath.Join(RunDir, service+".inputs") }

// Content returns a file's bytes, or nil if it cannot be read.
func Content(path string) []byte {
	data, _ := os.ReadFile(path)
	return data
}

func stampOf(inputs []string, read func(string) []byte) []byte {
	var b strings.Builder
	for _, path := range inputs {
		fmt.Fprintf(&b, "%s  %s\n", Digest(read(path)), path)
	}
	return []byte(b.String())
}

// Stamp records the inputs that the service is starting with.
func Stamp(service string, inputs []string) error {
	return Secret(stampPath(service), stampOf(inputs, Content)).Write()
}

// ChangedInputs lists the inputs that differ from those the service started with.
func ChangedInputs(service string, inputs []string, read func(path string) []byte) []string {
	// Without a stamp nothing is known of the start, and all inputs count as changed.
	return changedSince(Content(stampPath(service)), inputs, read)
}

// Started is when the service last started; zero if that is not known.
func Started(service string) time.Time {
	info, err := os.Stat(stampPath(service))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func changedSince(started []byte, inputs []string, read func(string) []byte) []string {
	var changed []string
	for _, path := range inputs {
		if !strings.Contains(string(started), string(stampOf([]string{path}, read))) {
			changed = append(changed, path)
		}
	}
	return changed
}
