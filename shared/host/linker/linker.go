// Package linker finds what a dynamically linked program needs to run elsewhere.
package linker

import (
	"context"
	"debug/elf"
	"io"
	"path/filepath"
	"strings"

	"coven/shared/host"
)

// Libraries returns a program's dynamic loader and the libraries that it loads.
// A static program has neither.
func Libraries(ctx context.Context, program string) (loader string, libraries []string, err error) {
	if loader, err = Loader(program); err != nil || loader == "" {
		return "", nil, err
	}
	listing, err := host.Output(host.Command(ctx, loader, "--list", program))
	// The lines are like "NAME => PATH (ADDRESS)".
	for word := range strings.FieldsSeq(listing) {
		if filepath.IsAbs(word) {
			libraries = append(libraries, filepath.Clean(word))
		}
	}
	return loader, libraries, err
}

// Loader returns the program's dynamic loader, or "" if it is static.
func Loader(program string) (string, error) {
	file, err := elf.Open(program)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			name, err := io.ReadAll(segment.Open())
			return strings.TrimRight(string(name), "\x00"), err
		}
	}
	return "", nil
}
