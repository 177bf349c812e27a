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
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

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

const (
	// repositoryFormat changes when writeRepository's result does.
	repositoryFormat = "uncompressed"
	repositoryIndex  = "Packages"
)

// writeRepository fills dir with the packages and their index. They are stored
// without compression, which every machine would otherwise have to undo.
func writeRepository(ctx context.Context, dir string, debs []string) error {
	stanzas := make([]string, len(debs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for i, deb := range debs {
		group.Go(func() (err error) {
			stanzas[i], err = repack(ctx, deb, dir)
			return wrap("repack "+filepath.Base(deb), err)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return writeDurably(filepath.Join(dir, repositoryIndex), func(f *os.File) error {
		_, err := f.WriteString(strings.Join(stanzas, "\n"))
		return err
	})
}

// repack writes a package into dir, and returns its entry for the index.
func repack(ctx context.Context, deb, dir string) (stanza string, err error) {
	fields, err := output(command(ctx, "dpkg-deb", "--field", deb))
	if err != nil {
		return "", err
	}
	// apt writes a version's colon as %3a, and would read that as a URL's escape.
	name := strings.ReplaceAll(filepath.Base(deb), "%", "_")
	err = writeDurably(filepath.Join(dir, name), func(f *os.File) error {
		if _, err := f.WriteString("!<arch>\n" + memberHeader("debian-binary", 4) + "2.0\n"); err != nil {
			return err
		}
		if err := errors.Join(addMember(ctx, f, "control.tar", "--ctrl-tarfile", deb), addMember(ctx, f, "data.tar", "--fsys-tarfile", deb)); err != nil {
			return err
		}
		sum := sha256.New()
		size, err := io.Copy(sum, io.NewSectionReader(f, 0, 1<<62))
		stanza = fmt.Sprintf("%s\nFilename: ./%s\nSize: %d\nSHA256: %x\n", strings.TrimSpace(fields), name, size, sum.Sum(nil))
		return err
	})
	return stanza, err
}

// memberHeader opens a member of an ar archive: name, time, owner, group, mode and size.
func memberHeader(name string, size int64) string {
	return fmt.Sprintf("%-16s%-12d%-6d%-6d%-8s%-10d`\n", name, 0, 0, 0, "100644", size)
}

// addMember appends one of deb's tar archives. Its size is even, so ar needs no padding.
func addMember(ctx context.Context, f *os.File, name, flag, deb string) error {
	header := int64(len(memberHeader(name, 0)))
	start, err := f.Seek(header, io.SeekEnd)
	if err != nil {
		return err
	}
	var complaints strings.Builder
	cmd := command(ctx, "dpkg-deb", flag, deb)
	cmd.Stdout, cmd.Stderr = f, &complaints
	if err := run(cmd); err != nil {
		return failure("dpkg-deb", err, complaints.String())
	}
	end, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		_, err = f.WriteAt([]byte(memberHeader(name, end-start)), start-header)
	}
	return err
}

// writeDurably makes a file that all can read, and that outlasts a power cut.
func writeDurably(path string, fill func(*os.File) error) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(fill(f), f.Chmod(0o644), f.Sync(), f.Close())
}
