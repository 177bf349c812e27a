// Package images loads the operator's container images into a model.
package images

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/shared/agent/api"
	"coven/shared/image"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// Load puts an image archive in the spec, so that every node, present and
// future, imports and pins it. It returns the names of its images.
func Load(ctx context.Context, m *model.Model, path string, progress progress.Reporter) ([]string, error) {
	loaded, err := Upload(ctx, m, path, progress)
	if err == nil {
		_, err = m.Propose(ctx, ledger.Proposal{Load: &loaded})
	}
	return loaded.Names, err
}

// Upload sends an image archive to a master, and returns its entry for the spec.
func Upload(ctx context.Context, m *model.Model, path string, progress progress.Reporter) (none spec.Image, err error) {
	sum, size, err := measureArchive(path)
	if err != nil {
		return none, fmt.Errorf("cannot read the archive %s: %w", path, err)
	}
	o, err := m.Observe(ctx)
	if err != nil {
		return none, err
	}
	// One master is enough: nodes fetch the archive from each other.
	names, err := api.AskMasters(o.View, func(master api.Peer) (names []string, err error) {
		progress.Set(string(master.Unit), fmt.Sprintf("receiving %s (%d MiB)", path, size>>20))
		err = readArchive(path, func(archive io.Reader) error {
			names, err = m.Client.Upload(ctx, master, sum, archive)
			return err
		})
		return names, err
	})
	if err != nil {
		return none, fmt.Errorf("cannot load %s: %w", path, err)
	}
	return spec.Image{SHA256: sum, Names: names}, nil
}

// readArchive calls use with the uncompressed content of an image archive.
func readArchive(path string, use func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	archive, err := image.Decompress(file)
	if err != nil {
		return err
	}
	defer archive.Close()
	// The HTTP client would close a reader that can be closed.
	return use(struct{ io.Reader }{archive})
}

// measureArchive returns the checksum and the size of an archive's uncompressed content.
func measureArchive(path string) (sum string, size int64, err error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", 0, errors.New("it is a folder or a pipe; save the image to a file")
	}
	hash := sha256.New()
	err = readArchive(path, func(archive io.Reader) (err error) {
		if size, err = io.Copy(hash, io.LimitReader(archive, api.MaxImageBytes+1)); err != nil {
			return fmt.Errorf("%w; it may be damaged or cut short, so save it again", err)
		}
		return nil
	})
	if err == nil && size > api.MaxImageBytes {
		err = fmt.Errorf("uncompressed, it is over the limit of %d GiB", api.MaxImageBytes>>30)
	}
	return hex.EncodeToString(hash.Sum(nil)), size, err
}

// Find returns the spec's names for images that the operator names, in full or in short.
func Find(loaded []spec.Image, wanted []string) (names []string, err error) {
	var all []string
	for _, archive := range loaded {
		all = append(all, archive.Names...)
	}
	for _, want := range wanted {
		full, _ := image.FullName(want)
		matches := slices.DeleteFunc(slices.Clone(all), func(name string) bool {
			other, err := image.FullName(name)
			return name != want && (err != nil || other != full)
		})
		if len(matches) == 0 {
			return nil, fmt.Errorf("%s is not a loaded image; those are: %s", want, cmp.Or(strings.Join(all, ", "), "none"))
		}
		names = append(names, matches...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}
