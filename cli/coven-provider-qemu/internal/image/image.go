// Package image builds what VMs boot: a kernel, an initrd and a disk.
package image

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/term"

	"coven/cli/coven-provider-qemu/internal/tool"
	"coven/cli/provider/local"
	"coven/shared/debian"
	"coven/shared/host"
)

// The files in an image's folder.
const (
	Kernel = "kernel"
	Initrd = "initrd"
	Disk   = "disk.qcow2"
)

const (
	// DiskMiB is the size of Disk, and so the least of a VM's.
	DiskMiB = 4096
	// User is the account to log in to.
	User = "coven"
	// UserID is its number, and that of its group.
	UserID = 1000
)

var (
	//go:embed pack.sh
	packScript string
	//go:embed init.sh
	initScript string
)

// variant holds only packages and the way to boot. Settings are in each VM's
// seed, where a change costs no new image.
func variant(d debian.Distribution, extra []string) local.Variant {
	kernel := "linux-image-cloud-" + runtime.GOARCH
	if d.ID == "ubuntu" {
		kernel = "linux-image-virtual"
	}
	packages := append([]string{kernel, "apparmor", "busybox-static", "zstd", "udev", "e2fsprogs", "openssh-server", "sudo"}, extra...)
	return local.Variant{
		Packages: slices.Compact(slices.Sorted(slices.Values(packages))),
		Env: []string{
			"INITRD=No", // The kernel's package need not make one.
			"INIT=" + initScript, "LOGIN=" + User, fmt.Sprint("LOGIN_ID=", UserID), fmt.Sprint("DISK_MIB=", DiskMiB),
		},
		Pack: packScript,
	}
}

// Image is a folder in the cache, which may not be built yet.
type Image struct {
	Dir     string
	variant local.Variant
}

// Find names the image of the host's distribution that has the extra packages.
func Find(cache string, extra []string) (Image, error) {
	d, err := debian.Host()
	if err != nil {
		return Image{}, err
	}
	v := variant(d, extra)
	dir, err := filepath.Abs(filepath.Join(cache, "vm-images", v.Name(d)))
	return Image{Dir: dir, variant: v}, err
}

// Build makes the image unless it is there. That takes root, or sudo.
func (i Image) Build(ctx context.Context, progress func(string)) error {
	err := local.BuildOnce(ctx, i.Dir, func(ctx context.Context) error { return i.build(ctx, progress) })
	if err != nil {
		return fmt.Errorf("cannot build the VM image: %w", err)
	}
	return nil
}

func (i Image) build(ctx context.Context, progress func(string)) error {
	if err := tool.Need(tool.Mmdebstrap, tool.Mkfs, tool.Img); err != nil {
		return err
	}
	// Under coven, a prompt would be lost among the lines of progress.
	if os.Geteuid() != 0 && !term.IsTerminal(int(os.Stderr.Fd())) && host.Command(ctx, "sudo", "-n", "true").Run() != nil {
		return errors.New(`that takes root, once; run "coven-provider-qemu image" in a terminal`)
	}
	release, err := local.Elevate(ctx)
	if err != nil {
		return err
	}
	defer release()
	return fill(i.Dir, func(dir string) error {
		archive, err := os.Create(filepath.Join(dir, "image.tar"))
		if err != nil {
			return err
		}
		defer func() { _ = archive.Close() }() // tar reports a short file.
		if err := i.variant.Build(ctx, i.Dir, archive, progress); err != nil {
			return err
		}
		if _, err := archive.Seek(0, io.SeekStart); err != nil {
			return err
		}
		tar := host.Command(ctx, "tar", "--extract", "--no-same-owner", "--file=-")
		tar.Dir, tar.Stdin = dir, archive
		if _, err := host.Output(tar); err != nil {
			return err
		}
		return os.Remove(archive.Name())
	})
}

// Keep gives the folder dir links to the image's files, or copies of them, so
// that VMs outlive the cache. The caller keeps others from doing so at once.
func (i Image) Keep(ctx context.Context, dir string) error {
	if host.Exists(dir) {
		return nil
	}
	return fill(dir, func(dir string) error {
		for _, name := range []string{Kernel, Initrd, Disk} {
			from, to := filepath.Join(i.Dir, name), filepath.Join(dir, name)
			if os.Link(from, to) == nil {
				continue
			}
			if _, err := host.Output(host.Command(ctx, "cp", "--reflink=auto", from, to)); err != nil {
				return err
			}
		}
		return nil
	})
}

// fill has write make an image's folder, which appears whole or not at all.
func fill(path string, write func(dir string) error) error {
	dir := path + ".new"
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	if err := write(dir); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	for _, name := range []string{Kernel, Initrd, Disk} {
		f, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return os.Rename(dir, path)
}
