// Package debian13 gives tests Debian 13's nft, whose named sets crash Debian 12's, and its crun.
package debian13

import (
	"context"
	"fmt"
	"strings"

	"coven/shared/debian"
	"coven/test/debs"
)

// Nft returns a root folder with the package nftables and all that it needs. Only
// the first call needs a mirror, so the Makefile makes it before the tests.
func Nft(ctx context.Context) (root string, err error) {
	return debs.Unpack(ctx, "debian13-nft", "nftables", sourcesFor(ctx))
}

// Crun is Nft for the package crun. Debian 12's refuses the version of the runtime specification that containerd writes.
func Crun(ctx context.Context) (root string, err error) {
	return debs.Unpack(ctx, "debian13-crun", "crun", sourcesFor(ctx))
}

func sourcesFor(ctx context.Context) func(debian.Distribution) (string, error) {
	return func(d debian.Distribution) (string, error) {
		if d.ID != "debian" {
			return "", fmt.Errorf("cannot fetch Debian 13's packages: the host's package sources are %s's; run this test on Debian", d.Origin())
		}
		sources, err := d.Sources(ctx)
		return strings.ReplaceAll(sources, " "+d.Codename, " trixie"), err
	}
}
