package node

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/spec"
)

const (
	// sourceLabel holds the checksum of the archive that an image came from.
	sourceLabel = "coven.archive"
	// pinLabel keeps the kubelet's garbage collection off an image.
	pinLabel = "io.cri-containerd.pinned=pinned"

	imageRecheck = time.Minute
)

// Images keeps the payload's images in the container runtime.
type Images struct {
	Payloads *Payloads
	Services *agent.Services

	// current and next space out the checks of the running payload's images and of an upgrade's.
	current, next recheck
}

type archive struct {
	path string
	spec.Image
}

func (r containerRuntime) load(ctx context.Context, a archive) error {
	if _, err := r.ctr(ctx, "images", "import", "--local", "--label", sourceLabel+"="+a.SHA256, "--label", pinLabel, a.path); err != nil {
		return fmt.Errorf("cannot import %s: %w", strings.Join(a.Names, ", "), err)
	}
	return nil
}

func archivesOf(files []payloadFile) (archives []archive) {
	for _, f := range files {
		if f.Image != "" {
			archives = append(archives, archive{f.from.Path(f.Path), spec.Image{SHA256: f.SHA256, Names: []string{f.Image}}})
		}
	}
	return archives
}

func (im *Images) importCurrent(ctx context.Context, p *phase.Pass) error {
	files, err := im.Payloads.files(p.Setup)
	if err != nil {
		return err
	}
	// Everything waits for the cluster's first API server, so the founder imports the other
	// images while that starts. This is decided once a pass, since the kubelet may start at any moment.
	p.Results.APIServerFirst = p.View.Founder == p.Self.Key && !p.ByHand && !p.DryRun && !kubeletHasRun(im.Services.Role) && !runtimeOf(p).external
	if p.Results.APIServerFirst {
		files = slices.DeleteFunc(files, func(f payloadFile) bool { return !slices.Contains(apiServerImages, f.Path) })
	}
	return runtimeOf(p).importImages(ctx, p, &im.current, archivesOf(files))
}

// apiServerImages are all that the API server needs.
var apiServerImages = []string{"images/pause.tar", "images/etcd.tar", "images/kube-apiserver.tar"}

func (r containerRuntime) importImages(ctx context.Context, p *phase.Pass, checked *recheck, archives []archive) error {
	// A loaded part may have the name of a payload's image. Importing both would have each replace the other.
	loaded := p.View.Spec.ImageNames()
	archives = slices.DeleteFunc(archives, func(a archive) bool { return slices.Contains(loaded, a.Names[0]) })
	return checked.every(imageRecheck, fmt.Sprint(archives), func() error {
		can, err := r.canImport(ctx)
		if err != nil {
			return err
		} else if !can {
			return r.requireImages(ctx, archives)
		}
		have, err := r.listImages(ctx)
		archives := slices.DeleteFunc(slices.Clone(archives), func(a archive) bool { return have.has(a.Image) })
		if err != nil && p.DryRun {
			return phase.Waiting("%v", err)
		}
		if err != nil || len(archives) == 0 {
			return err
		}
		var names []string
		for _, a := range archives {
			names = append(names, filepath.Base(a.Names[0]))
		}
		return p.Change("import "+strings.Join(names, ", "), func() error {
			g, ctx := errgroup.WithContext(ctx)
			g.SetLimit(4)
			for _, a := range archives {
				g.Go(func() error { return r.load(ctx, a) })
			}
			return g.Wait()
		})
	})
}
