package local

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"coven/shared/debian"
)

var packagePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]*[a-z0-9+]$`)

func checkPackages(names []string) error {
	for _, name := range names {
		if !packagePattern.MatchString(name) {
			return fmt.Errorf("%q is not the name of a package", name)
		}
	}
	return nil
}

// BuildPackages returns the path of an apt repository in cache, with all that a
// machine of the image needs to install names. If it is not there, it is first
// downloaded from the host's sources. That needs no root, unless the image must
// be built too. progress may be nil.
func BuildPackages(ctx context.Context, cache string, names []string, progress func(string)) (string, error) {
	if progress == nil {
		progress = func(string) {}
	}
	dir, err := buildPackages(ctx, cache, slices.Compact(slices.Sorted(slices.Values(names))), progress)
	return dir, wrap("fetch packages for the machines", err)
}

func buildPackages(ctx context.Context, cache string, names []string, progress func(string)) (string, error) {
	if len(names) == 0 {
		return "", errors.New("no package is named")
	}
	if err := checkPackages(names); err != nil {
		return "", err
	}
	image, err := BuildImage(ctx, cache, progress)
	if err != nil {
		return "", err
	}
	status, err := imageStatus(image)
	if err != nil {
		return "", err
	}
	// An image that was built again has the same name, and newer packages.
	sum := sha256.Sum256([]byte(strings.Join(append([]string{repositoryFormat, status}, names...), "\n")))
	dir, err := filepath.Abs(filepath.Join(cache, "machine-packages", fmt.Sprintf("%x", sum[:6])))
	if err != nil {
		return "", err
	}
	return dir, BuildOnce(ctx, dir, func(ctx context.Context) error {
		d, err := debian.Host()
		if err != nil {
			return err
		}
		progress("downloading " + strings.Join(names, ", ") + " from the host's package sources")
		// This folder outlasts a failure, and the next attempt finds the downloads.
		work := dir + ".download"
		debs, err := d.Download(ctx, work, status, names)
		if err != nil {
			return err
		}
		progress(fmt.Sprintf("unpacking %d packages", len(debs)))
		if err := buildFolder(dir, func(dir string) error { return writeRepository(ctx, dir, debs) }); err != nil {
			return err
		}
		return os.RemoveAll(work)
	})
}

// imageStatus returns dpkg's list of the image's packages.
func imageStatus(image string) (string, error) {
	f, err := os.Open(image)
	if err != nil {
		return "", err
	}
	defer closeQuietly(f)
	for archive := tar.NewReader(f); ; {
		header, err := archive.Next()
		if err != nil {
			return "", fmt.Errorf("%s has no list of its packages (%w); delete it", image, err)
		}
		if path.Clean(header.Name) == "var/lib/dpkg/status" {
			status, err := io.ReadAll(archive)
			return string(status), err
		}
	}
}
