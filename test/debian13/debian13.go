// Package debian13 gives tests Debian 13's nft, whose named sets crash Debian 12's.
package debian13

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"coven/shared/debian"
	"coven/shared/host"
	"coven/shared/payload/build"
)

// Nft returns a root folder with the package nftables and all that it needs. Only
// the first call needs a mirror, so the Makefile makes it before the tests.
func Nft(ctx context.Context) (root string, err error) {
	cache, err := build.DefaultCache()
	if err != nil {
		return "", err
	}
	if root = filepath.Join(cache, "debian13-nft"); host.Exists(root) {
		return root, nil
	}
	d, err := debian.Host()
	if err != nil {
		return "", err
	}
	if d.ID != "debian" {
		return "", fmt.Errorf("cannot fetch Debian 13's nft: the host's package sources are %s's; run this test on Debian", d.Origin())
	}
	sources, err := d.Sources(ctx)
	if err != nil {
		return "", err
	}
	work := root + ".download"
	debs, err := debian.DownloadFrom(ctx, strings.ReplaceAll(sources, " "+d.Codename, " trixie"), work, "", []string{"nftables"})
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
