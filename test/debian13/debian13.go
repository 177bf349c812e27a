// Package debian13 gives tests Debian 13's nft, whose named sets crash Debian 12's.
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
	return debs.Unpack(ctx, "debian13-nft", "nftables", func(d debian.Distribution) (string, error) {
		if d.ID != "debian" {
			return "", fmt.Errorf("cannot fetch Debian 13's nft: the host's package sources are %s's; run this test on Debian", d.Origin())
		}
		sources, err := d.Sources(ctx)
		return strings.ReplaceAll(sources, " "+d.Codename, " trixie"), err
	})
}
