package build

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"coven/shared/debian"
)

const askTimeout = time.Minute

// host holds the inputs that come from the build host.
type host struct {
	goTool       goTool
	nft          nft
	distribution debian.Distribution
}

// inspectHost finds the tools that the recipe's cache keys depend on, and
// reports all that are missing at once.
func inspectHost(ctx context.Context, r recipe) (host, error) {
	var h host
	var goErr, nftErr, packagesErr error
	h.goTool, goErr = findGo(ctx, r.goVersion)
	if r.isCrossed() {
		if h.distribution, packagesErr = debian.Host(); packagesErr != nil {
			packagesErr = fmt.Errorf("a payload for %s takes packages from the host's distribution: %w", r.manifest.Arch, packagesErr)
		}
		// The packages are fetched only when building, so the cache key uses their distribution's release instead.
		h.nft.digest = digest(h.distribution)
	} else if slices.ContainsFunc(r.outputs, output.needsNft) {
		h.nft, nftErr = findNft(ctx)
	}
	if slices.ContainsFunc(r.outputs, func(o output) bool { return o.Layer != nil && o.Layer.Packages != nil }) {
		if h.distribution, packagesErr = debian.Host(); packagesErr != nil {
			packagesErr = fmt.Errorf("the stand-in images are made of the host's packages: %w", packagesErr)
		}
	}
	return h, errors.Join(goErr, nftErr, packagesErr)
}

// checkCTools checks for what runc's static build needs.
func (r recipe) checkCTools(ctx context.Context) error {
	if r.isCrossed() {
		return checkCrossTools(ctx, r.manifest.Arch)
	}
	var missing []string
	if _, err := exec.LookPath("gcc"); err != nil {
		missing = append(missing, "gcc")
	}
	if _, err := exec.LookPath("pkg-config"); err != nil {
		missing = append(missing, "pkg-config")
	}
	for _, library := range []struct{ file, pkg string }{{"libc.a", "libc6-dev"}, {"libseccomp.a", "libseccomp-dev"}} {
		// gcc echoes the bare name of a library that it cannot find.
		if path, err := ask(ctx, nil, "gcc", "-print-file-name="+library.file); err != nil || !filepath.IsAbs(path) {
			missing = append(missing, library.pkg)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("runc needs a C compiler and a static libseccomp; run: sudo apt-get install %s", strings.Join(missing, " "))
	}
	return nil
}

// ask runs a quick command and returns its output. A nil env inherits this process's.
func ask(ctx context.Context, env []string, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	// Running in / keeps a go.mod in the caller's folder from changing the output.
	cmd.Env, cmd.Dir = env, "/"
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s failed: %w: %s", name, args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(out)), nil
}
