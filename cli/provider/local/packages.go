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
)

var packagePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]*[a-z0-9+]$`)

// BuildPackages returns the path of an apt repository in cache, with all that a
// machine of the image needs to install names. If it is not there, it is first
// downloaded from the host's sources. That needs no root, unless the image must
// be built too. progress may be nil.
func BuildPackages(ctx context.Context, cache string, names []string, progress func(string)) (string, error) {
	dir, err := buildPackages(ctx, cache, slices.Compact(slices.Sorted(slices.Values(names))), progress)
	return dir, wrap("fetch packages for the machines", err)
}

func buildPackages(ctx context.Context, cache string, names []string, progress func(string)) (string, error) {
	if len(names) == 0 {
		return "", errors.New("no package is named")
	}
	for _, name := range names {
		if !packagePattern.MatchString(name) {
			return "", fmt.Errorf("%q is not the name of a package", name)
		}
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
	if err != nil || exists(dir) {
		return dir, err
	}
	if progress == nil {
		progress = func(string) {}
	}
	ctx, cancel := context.WithTimeout(ctx, imageTimeout)
	defer cancel()
	unlock, err := lockFolder(ctx, filepath.Dir(dir))
	if err != nil {
		return "", err
	}
	defer unlock()
	if exists(dir) {
		return dir, nil
	}
	d, _, err := imagePath(cache)
	if err != nil {
		return "", err
	}
	sources, err := d.sources(ctx)
	if err != nil {
		return "", err
	}
	progress("downloading " + strings.Join(names, ", ") + " from the host's package sources")
	// This folder outlasts a failure, and the next attempt finds the downloads.
	work := dir + ".download"
	debs, err := download(ctx, work, sources, status, names)
	if err != nil {
		return "", err
	}
	progress(fmt.Sprintf("unpacking %d packages", len(debs)))
	if err := buildFolder(dir, func(dir string) error { return writeRepository(ctx, dir, debs) }); err != nil {
		return "", err
	}
	return dir, os.RemoveAll(work)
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

// download has apt fetch and verify what a system with that status lacks. apt
// takes work for its root, and so reads and changes nothing of the host's.
func download(ctx context.Context, work, sources, status string, names []string) ([]string, error) {
	var errs []error
	for _, dir := range []string{"etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists/partial", "var/lib/dpkg", "var/cache/apt/archives/partial"} {
		errs = append(errs, makeDir(filepath.Join(work, dir)))
	}
	if strings.ContainsAny(work, "\"\n") {
		return nil, fmt.Errorf("apt cannot work in %q; set COVEN_CACHE to a path without quotes", work)
	}
	settings := fmt.Sprintf(`Dir "%s"; Dir::State::status "%[1]s/var/lib/dpkg/status"; Acquire::Retries "3"; Acquire::Languages "none";`+"\n", work)
	errs = append(errs,
		writeFile(filepath.Join(work, "apt.conf"), settings),
		writeFile(filepath.Join(work, "etc/apt/sources.list"), sources),
		writeFile(filepath.Join(work, "var/lib/dpkg/status"), status))
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	env := append(aptProxies(ctx), "APT_CONFIG="+filepath.Join(work, "apt.conf"))
	for _, args := range [][]string{
		{"update", "--error-on=any"},
		// An earlier attempt may have fetched versions that are gone by now.
		{"autoclean"},
		append([]string{"install", "--download-only", "--yes", "--no-install-recommends"}, names...),
	} {
		cmd := command(ctx, "apt-get", args...)
		cmd.Dir, cmd.Env = work, append(cmd.Env, env...)
		if err := quietly(cmd); err != nil {
			return nil, fmt.Errorf("%w; check that \"sudo apt-get update\" works on this host", err)
		}
	}
	archives := filepath.Join(work, "var/cache/apt/archives")
	entries, err := os.ReadDir(archives)
	var debs []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".deb") {
			debs = append(debs, filepath.Join(archives, entry.Name()))
		}
	}
	return debs, err
}
