package local

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"coven/cli/progress"
	"coven/shared/debian"
	files "coven/shared/host"
)

const (
	imageTimeout = 45 * time.Minute
	// imageWorkRoot holds root's files while an image is built, which keeps
	// them out of the user's cache.
	imageWorkRoot = "/var/cache"
)

// imageRecipe is mmdebstrap's options. What fits the result to a container is
// in adaptBase, where a change costs no new image.
var imageRecipe = []string{
	"--mode=root", "--variant=minbase", "--format=tar",
	"--include=systemd,systemd-sysv,dbus,iproute2,nftables,iptables,procps,kmod,ca-certificates,tar,mount,curl",
	// Every model unpacks the image, so it pays to leave these out.
	"--dpkgopt=path-exclude=/usr/share/man/*",
	"--dpkgopt=path-include=/usr/share/man/man[1-9]",
	"--dpkgopt=path-exclude=/usr/share/info/*",
	"--dpkgopt=path-exclude=/usr/share/locale/*",
	"--dpkgopt=path-exclude=/usr/share/doc/*",
	"--dpkgopt=path-include=/usr/share/doc/*/copyright",
	`--aptopt=Acquire::Retries "3"`,
	// Downloads are kept outside the root, where a later attempt finds them.
	"--skip=download/empty", "--skip=essential/unlink",
	`--setup-hook=mkdir -p "$1/var/cache/apt/archives" && mount --bind "$DOWNLOADS" "$1/var/cache/apt/archives"`,
	`--customize-hook=umount "$1/var/cache/apt/archives"`,
	// mmdebstrap copies these from the host.
	`--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf"`,
}

// BuildImage returns the path of the machine image, a tar archive in cache, and
// first builds it from the host's distribution if it is not there. Building
// needs root or Elevate.
func BuildImage(ctx context.Context, cache string, progress func(string)) (string, error) {
	path, err := buildImage(ctx, cache, progress)
	return path, wrap("build the machine image", err)
}

func buildImage(ctx context.Context, cache string, progress func(string)) (string, error) {
	d, err := debian.Host()
	if err != nil {
		return "", err
	}
	// The image is named after its inputs. Mirrors are not among them, since
	// they change where packages come from and not what they are.
	path, err := filepath.Abs(filepath.Join(cache, "machine-images", Variant{}.Name(d)+".tar"))
	if err != nil {
		return "", err
	}
	return path, BuildOnce(ctx, path, func(ctx context.Context) error {
		partial, err := os.Create(path + unfinished)
		if err != nil {
			return err
		}
		defer func() { _ = os.Remove(partial.Name()) }() // After the rename there is none.
		err = Variant{}.Build(ctx, path, partial, progress)
		if err := errors.Join(err, partial.Sync(), partial.Close()); err != nil {
			return err
		}
		return os.Rename(partial.Name(), path)
	})
}

// BuildOnce has build make path, an entry of the cache, unless it is there. Commands
// that want entries of one folder take turns.
func BuildOnce(ctx context.Context, path string, build func(context.Context) error) error {
	if files.Exists(path) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, imageTimeout)
	defer cancel()
	unlock, err := lock(ctx, filepath.Dir(path), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	if files.Exists(path) {
		return nil
	}
	return build(ctx)
}

// buildLog reports mmdebstrap's steps, which it prints as "I: doing this...".
func buildLog(report func(string)) io.Writer {
	return &progress.LineWriter{Take: func(line string) {
		if step, ok := strings.CutPrefix(line, "I: "); ok && strings.HasSuffix(step, "...") {
			report(strings.TrimSuffix(step, "..."))
		}
	}}
}

// imageJob is the privileged part of a build.
type imageJob struct {
	// Name is the same for each attempt at one image in one cache.
	Name    string   `json:"name"`
	Suite   string   `json:"suite"`
	Sources string   `json:"sources"`
	Env     []string `json:"env"`
	Variant Variant  `json:"variant,omitzero"`
}

// run writes the archive to s.out. After a failure it keeps only the downloads.
func (j imageJob) run(ctx context.Context, s streams) error {
	work := filepath.Join(imageWorkRoot, "coven-image-"+filepath.Base(j.Name))
	scratch, downloads, sources := filepath.Join(work, "scratch"), filepath.Join(work, "downloads"), filepath.Join(work, "sources.list")
	if err := makeDir(work); err != nil {
		return err
	}
	// The helper of a killed command may still be clearing up.
	unlock, err := lock(ctx, work, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	err = errors.Join(os.RemoveAll(scratch), makeDir(scratch), makeDir(downloads), makeDir(filepath.Join(downloads, "partial")),
		os.WriteFile(sources, []byte(j.Sources), 0o600))
	if err != nil {
		return err
	}
	step := func(out io.Writer, program string, args ...string) error {
		// In namespaces of their own, a step's mounts and children end with it.
		cmd := command(ctx, "unshare", append([]string{"--mount", "--pid", "--fork", "--kill-child", "--mount-proc", program}, args...)...)
		cmd.Env = slices.Concat(cmd.Env, j.Env, j.Variant.Env, []string{"TMPDIR=" + scratch, "DOWNLOADS=" + downloads})
		var printed bytes.Buffer
		cmd.Dir, cmd.Stdout, cmd.Stderr = work, out, io.MultiWriter(&printed, s.err)
		cmd.WaitDelay = time.Minute
		if err := run(cmd); err != nil {
			return failure(program, err, printed.String())
		}
		return nil
	}
	root := filepath.Join(scratch, "root")
	if j.Variant.Pack == "" {
		err = step(s.out, "mmdebstrap", append(j.Variant.options(), j.Suite, "-", sources)...)
	} else if err = step(nil, "mmdebstrap", append(j.Variant.options(), j.Suite, root, sources)...); err == nil {
		err = step(s.out, "sh", "-euc", j.Variant.Pack, "pack", root)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(scratch))
	}
	return os.RemoveAll(work)
}

// Variant is what another provider adds to the machine image. The zero value is
// that image itself.
type Variant struct {
	Packages []string `json:"packages,omitzero"`
	// Env is for the packages' scripts and for Pack.
	Env []string `json:"env,omitzero"`
	// Pack is a shell script that root runs, with the finished tree as $1 and an
	// empty TMPDIR around it. What it prints takes the place of the tar archive.
	Pack string `json:"pack,omitzero"`
}

// Name changes with all that the result is made from.
func (v Variant) Name(d debian.Distribution) string {
	sum := sha256.Sum256([]byte(strings.Join(append(v.options(), v.Env...), "\n") + v.Pack))
	return fmt.Sprintf("%s-%s-%s-%x", d.ID, d.Codename, runtime.GOARCH, sum[:6])
}

func (v Variant) options() []string {
	options := slices.Clone(imageRecipe)
	if len(v.Packages) > 0 {
		options = append(options, "--include="+strings.Join(v.Packages, ","))
	}
	if v.Pack != "" {
		options = append(options, "--format=directory")
	}
	return options
}

// Build writes the image to out. It needs root, or Elevate and a program that
// serves HelperCommand. Attempts for one destination share their downloads.
func (v Variant) Build(ctx context.Context, destination string, out io.Writer, progress func(string)) error {
	if err := checkPackages(v.Packages); err != nil {
		return err
	}
	d, err := debian.Host()
	if err != nil {
		return err
	}
	sum := sha256.Sum256([]byte(destination))
	job := imageJob{Name: fmt.Sprintf("%x", sum[:6]), Suite: d.Codename, Env: debian.Proxies(ctx), Variant: v}
	if job.Sources, err = d.Sources(ctx); err != nil {
		return err
	}
	progress(fmt.Sprintf("making a %s %s root from the host's package sources", d.Origin(), d.Codename))
	return asRoot(ctx, nil, request{Op: opBuildImage, Image: job}, streams{out: out, err: buildLog(progress)})
}
