// Package debs unpacks Debian packages in the cache, for tests that need a program which must not be installed on the host.
package debs

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"coven/shared/debian"
	"coven/shared/host"
	"coven/shared/payload/build"
)

// Unpack returns the cache's folder of that name, which is a root with a package and all that it needs. sources gives
// the text of a sources.list. Only the first call needs a mirror, so the Makefile makes it before the tests.
func Unpack(ctx context.Context, folder, pkg string, sources func(debian.Distribution) (string, error)) (root string, err error) {
	cache, err := build.DefaultCache()
	if err != nil {
		return "", err
	}
	if root = filepath.Join(cache, folder); host.Exists(root) {
		return root, nil
	}
	d, err := debian.Host()
	if err != nil {
		return "", err
	}
	list, err := sources(d)
	if err != nil {
		return "", err
	}
	work := root + ".download"
	debs, err := debian.DownloadFrom(ctx, list, work, "", []string{pkg})
	if err != nil {
		return "", err
	}
	unpacked := filepath.Join(work, "root")
	for _, deb := range debs {
		if _, err := host.Output(host.Command(ctx, "dpkg-deb", "--extract", deb, unpacked)); err != nil {
			return "", err
		}
	}
	return root, errors.Join(os.Rename(unpacked, root), os.RemoveAll(work))
}
