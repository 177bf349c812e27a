package build

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// vendored is a template that is copied from a pinned module.
type vendored struct {
	// Module is "PATH@VERSION", and Sum the checksum of its files as go.sum has it.
	Module, Sum string
	// Files are patterns of the YAML files to join.
	Files []string
}

// pinnedTemplate finds a module's version and checksum in a part's pins.
func pinnedTemplate(p pins, goSum []byte, module string, files []string) (*vendored, error) {
	for line := range bytes.Lines(goSum) {
		if f := bytes.Fields(line); len(f) == 3 && string(f[0]) == module && string(f[1]) == p.versions[module] {
			return &vendored{Module: module + "@" + p.versions[module], Sum: string(f[2]), Files: files}, nil
		}
	}
	return nil, fmt.Errorf("the pins lack the version or the checksum of %s", module)
}

// write downloads the module, and joins its files at dst.
func (v vendored) write(ctx context.Context, g goTool, dst string) error {
	var answer bytes.Buffer
	err := g.run(ctx, goCall{
		dir: filepath.Dir(dst), args: []string{"mod", "download", "-json", v.Module}, stdout: &answer,
		progress: func(string) bool { return false },
	})
	var module struct{ Dir, Sum, Error string }
	// A failed download is explained in the answer, if there is one.
	_ = json.Unmarshal(answer.Bytes(), &module)
	if err != nil {
		return fmt.Errorf("cannot fetch %s: %w %s\ncheck the network and GOPROXY, then try again: what is done is kept", v.Module, err, module.Error)
	}
	if module.Sum != v.Sum {
		return fmt.Errorf("%s has the checksum %s, and the pins say %s; check GOPROXY, and run \"go clean -modcache\"", v.Module, module.Sum, v.Sum)
	}
	joined, err := joinDocuments(os.DirFS(module.Dir), v.Files)
	if err != nil {
		return fmt.Errorf("%s: %w", v.Module, err)
	}
	return os.WriteFile(dst, joined, 0o644)
}

// joinDocuments makes one YAML stream of the files that match the patterns.
func joinDocuments(folder fs.FS, patterns []string) ([]byte, error) {
	var documents [][]byte
	for _, pattern := range patterns {
		names, err := fs.Glob(folder, pattern)
		if err != nil || len(names) == 0 {
			return nil, fmt.Errorf("no file matches %s; adapt Coven to this version", pattern)
		}
		for _, name := range names {
			data, err := fs.ReadFile(folder, name)
			if err != nil {
				return nil, err
			}
			documents = append(documents, data)
		}
	}
	return bytes.Join(documents, []byte("\n---\n")), nil
}
