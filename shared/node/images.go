package node

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/relation"
	"coven/shared/spec"
)

const (
	// sourceLabel holds the checksum of the archive that an image came from.
	sourceLabel = "coven.archive"
	// pinLabel keeps the kubelet's garbage collection off an image.
	pinLabel = "io.cri-containerd.pinned=pinned"

	imageRecheck = time.Minute
	// unlistedLife is how long an uploaded archive waits for its proposal.
	unlistedLife = time.Hour
)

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

func archivesOf(files []sourced) (archives []archive) {
	for _, f := range files {
		if f.Image != "" {
			archives = append(archives, archive{f.from.Path(f.Path), spec.Image{SHA256: f.SHA256, Names: []string{f.Image}}})
		}
	}
	return archives
}

func (n *Node) payloadImages(ctx context.Context, p *phase.Pass) error {
	files, err := n.payloadFiles(p.Setup)
	if err != nil {
		return err
	}
	n.hurries = p.View.Founder == p.Self.Key && !p.ByHand && !p.DryRun && !n.hasRun() && !n.runtime().outside
	if n.hurries {
		files = slices.DeleteFunc(files, func(f sourced) bool { return !slices.Contains(firstImages, f.Path) })
	}
	return n.runtime().importImages(ctx, p, &n.images, archivesOf(files))
}

// firstImages are all that the API server needs.
var firstImages = []string{"images/pause.tar", "images/etcd.tar", "images/kube-apiserver.tar"}

// Hurries reports whether the pass is to start the cluster's first API server, for
// which all else waits. The other images are imported while that starts.
func (n *Node) Hurries(p *phase.Pass) bool { return n.hurries && !p.DryRun }

func (r containerRuntime) importImages(ctx context.Context, p *phase.Pass, checked *recheck, archives []archive) error {
	return checked.every(imageRecheck, fmt.Sprint(archives), func() error {
		can, err := r.imports(ctx)
		if err != nil {
			return err
		} else if !can {
			return r.demand(ctx, archives)
		}
		held, err := r.listImages(ctx)
		archives := slices.DeleteFunc(slices.Clone(archives), func(a archive) bool { return held.has(a.Image) })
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

// LoadImages is the phase that imports the archives of "coven load-image".
func (n *Node) LoadImages() phase.Phase {
	var loaded recheck
	return phase.Phase{
		Name: "load-images", Summary: "Fetch, import and pin the images that the operator loaded", NonBlocking: true,
		Run: func(ctx context.Context, p *phase.Pass) error {
			return loaded.every(imageRecheck, fmt.Sprint(p.View.Spec.Images), func() error { return n.loadImages(ctx, p) })
		},
	}
}

func (n *Node) archivePath(sha256 string) string { return n.Path("images", sha256+".tar") }

func (n *Node) loadImages(ctx context.Context, p *phase.Pass) error {
	loaded := withFullNames(p.View.Spec.Images)
	var archives []archive
	for _, image := range loaded {
		a := archive{n.archivePath(image.SHA256), image}
		archives = append(archives, a)
		// Every node keeps the archive, so that it can mend itself and serve the next.
		if !host.Exists(a.path) {
			if err := p.Change("fetch "+strings.Join(a.Names, ", "), func() error { return n.fetch(ctx, p.View, a) }); err != nil {
				return err
			}
		}
	}
	r := n.runtime()
	if can, err := r.imports(ctx); err != nil {
		return err
	} else if !can {
		return errors.Join(r.demand(ctx, archives), n.dropUnlisted(p, archives))
	}
	held, err := r.listImages(ctx)
	if err != nil {
		return err
	}
	// An older archive may also hold a name that a newer one took over, so each
	// is judged after the ones before it are in.
	for _, a := range archives {
		if held.has(a.Image) {
			continue
		}
		err := p.Change("import "+strings.Join(a.Names, ", "), func() (err error) {
			held, err = r.loadUnderFullNames(ctx, a)
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := r.tidyNames(ctx, p, held, loaded); err != nil {
		return err
	}
	return n.dropUnlisted(p, archives)
}

// loadUnderFullNames imports an operator's archive, and returns what containerd then holds.
func (r containerRuntime) loadUnderFullNames(ctx context.Context, a archive) (imageList, error) {
	if err := r.load(ctx, a); err != nil {
		return nil, err
	}
	held, err := r.listImages(ctx)
	if err != nil {
		return nil, err
	}
	for _, full := range held.fullNames(a.Image) {
		if err := r.tag(ctx, full); err != nil {
			return nil, err
		}
		held[full.name] = held[full.of]
	}
	return held, nil
}

// tag copies the image's labels too, so the new name is pinned.
func (r containerRuntime) tag(ctx context.Context, a alias) error {
	if _, err := r.ctr(ctx, "images", "tag", "--local", "--force", a.of, a.name); err != nil {
		return fmt.Errorf("cannot give %s the name %s: %w", a.of, a.name, err)
	}
	return nil
}

// tidyNames lets pods name the loaded images by digest, and removes the names of those that were
// unloaded or replaced. An image with no name is not pinned, so the kubelet collects it once no pod uses it.
func (r containerRuntime) tidyNames(ctx context.Context, p *phase.Pass, held imageList, loaded []spec.Image) error {
	missing, unwanted := held.tidy(loaded)
	for _, a := range missing {
		if err := p.Change("add the image name "+a.name, func() error { return r.tag(ctx, a) }); err != nil {
			return err
		}
	}
	if len(unwanted) == 0 {
		return nil
	}
	return p.Change("remove the image names "+strings.Join(unwanted, ", "), func() error {
		_, err := r.ctr(ctx, append([]string{"images", "delete", "--"}, unwanted...)...)
		return err
	})
}

func (n *Node) dropUnlisted(p *phase.Pass, archives []archive) error {
	// The pattern is well formed, which is all that Glob can object to.
	stored, _ := filepath.Glob(n.Path("images", "*"))
	return p.Remove(slices.DeleteFunc(stored, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || time.Since(info.ModTime()) < unlistedLife ||
			slices.ContainsFunc(archives, func(a archive) bool { return a.path == path })
	})...)
}

// fetch gets an archive from a master, or failing that from a few other nodes.
func (n *Node) fetch(ctx context.Context, v relation.View, a archive) error {
	others := v.Nodes()
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	cause := errors.New("there is no other node")
	for _, g := range append(v.Masters(), others[:min(len(others), 5)]...) {
		if g.Unit == n.Name {
			continue
		}
		body, err := n.Client.Open(ctx, api.PeerOf(g), http.MethodGet, api.ImagesPath+a.SHA256, nil)
		if err == nil {
			err = errors.Join(n.store(a.SHA256, body), body.Close())
		}
		if cause = err; err == nil {
			return nil
		}
	}
	return fmt.Errorf("no node supplies the archive of %s: %w; run coven load-image again", strings.Join(a.Names, ", "), cause)
}
