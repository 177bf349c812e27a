package local

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"coven/shared/debian"
)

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
