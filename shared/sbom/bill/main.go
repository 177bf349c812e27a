// Command bill writes the bill of materials and the licence texts into the folder of a release.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"coven/shared/debian"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/sbom"
	"coven/shared/version"
)

func main() {
	release := flag.String("release", "", "the folder that the release's archive is made of")
	packed := flag.String("payload", "", "the payload's file, under the name that it is released with")
	flag.Parse()
	if err := run(context.Background(), *release, *packed); err != nil {
		fmt.Fprintln(os.Stderr, "ERROR cannot make the bill of materials:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, release, packed string) error {
	p, err := trace(ctx, packed)
	if err != nil {
		return err
	}
	bill, err := sbom.New(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(bill.AddRelease(ctx, os.DirFS(release)), bill.AddPayload(ctx, p)); err != nil {
		return err
	}
	licences, err := bill.Licences(filepath.Base(release) + " and its payload")
	if err != nil {
		return err
	}
	document, err := bill.CycloneDX(version.Version)
	if err != nil {
		return err
	}
	docs := filepath.Join(release, "share/doc/coven")
	return errors.Join(host.Public(filepath.Join(docs, sbom.Name), document).Write(), host.Public(filepath.Join(docs, sbom.LicencesName), licences).Write())
}

// trace finds the folder that a payload's file was packed from, and what that was built of.
func trace(ctx context.Context, packed string) (p sbom.Payload, err error) {
	p.File = packed
	opened, openErr := payload.Open(packed)
	cache, cacheErr := build.DefaultCache()
	p.Distribution, err = debian.Host()
	if err := errors.Join(openErr, cacheErr, err); err != nil {
		return p, err
	}
	p.Payload, p.Provenance, err = build.Trace(ctx, cache, opened)
	return p, err
}
