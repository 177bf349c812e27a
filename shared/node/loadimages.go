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

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// uploadGracePeriod is how long an uploaded archive is kept although the spec does not list it yet.
const uploadGracePeriod = time.Hour

// Archives stores, serves and imports the image archives of "coven load-image".
type Archives struct {
	Self    *agent.Identity
	Replica *agent.Replica
	// Dir holds the archives, each named by its checksum.
	Dir string

	loaded recheck
}

// Phase imports the archives that the spec lists.
func (as *Archives) Phase() phase.Phase {
	return phase.Phase{
		Name: "load-images", Summary: "Fetch, import and pin the images that the operator loaded", NonBlocking: true,
		Run: func(ctx context.Context, p *phase.Pass) error {
			return as.loaded.every(imageRecheck, fmt.Sprint(p.View.Spec.Images), func() error { return as.loadImages(ctx, p) })
		},
	}
}

func (as *Archives) path(sha256 string) string { return filepath.Join(as.Dir, sha256+".tar") }

func (as *Archives) loadImages(ctx context.Context, p *phase.Pass) error {
	loaded := withFullNames(p.View.Spec.Images)
	var archives []archive
	for _, image := range loaded {
		a := archive{as.path(image.SHA256), image}
		archives = append(archives, a)
		// Every node keeps the archive, so that it can import it again and serve it to new nodes.
		if !host.Exists(a.path) {
			if err := as.fetch(ctx, p, a, "run coven load-image again"); err != nil {
				return err
			}
		}
	}
	r := runtimeOf(p)
	if can, err := r.canImport(ctx); err != nil {
		return err
	} else if !can {
		return errors.Join(r.requireImages(ctx, archives), as.dropUnlisted(p, archives))
	}
	have, err := r.listImages(ctx)
	if err != nil {
		return err
	}
	// An older archive may also hold a name that a newer one took over, so each
	// is checked after the ones before it are imported.
	for _, a := range archives {
		if have.has(a.Image) {
			continue
		}
		err := p.Change("import "+strings.Join(a.Names, ", "), func() (err error) {
			have, err = r.loadUnderFullNames(ctx, a)
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := r.tidyNames(ctx, p, have, loaded); err != nil {
		return err
	}
	return as.dropUnlisted(p, archives)
}

// loadUnderFullNames imports an operator's archive, and returns what containerd then holds.
func (r containerRuntime) loadUnderFullNames(ctx context.Context, a archive) (imageList, error) {
	if err := r.load(ctx, a); err != nil {
		return nil, err
	}
	have, err := r.listImages(ctx)
	if err != nil {
		return nil, err
	}
	for _, full := range have.fullNames(a.Image) {
		if err := r.tag(ctx, full); err != nil {
			return nil, err
		}
		have[full.name] = have[full.of]
	}
	return have, nil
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
func (r containerRuntime) tidyNames(ctx context.Context, p *phase.Pass, have imageList, loaded []spec.Image) error {
	missing, unwanted := have.tidy(loaded)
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

func (as *Archives) dropUnlisted(p *phase.Pass, archives []archive) error {
	return p.Remove(slices.DeleteFunc(host.Glob(filepath.Join(as.Dir, "*")), func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || time.Since(info.ModTime()) < uploadGracePeriod ||
			slices.ContainsFunc(archives, func(a archive) bool { return a.path == path })
	})...)
}

// fetch gets an archive from a master, or failing that from a few other nodes. fix is the advice if none has it.
func (as *Archives) fetch(ctx context.Context, p *phase.Pass, a archive, fix string) error {
	masters, others := shuffled(p.View.Masters()), shuffled(p.View.Nodes())
	names := strings.Join(a.Names, ", ")
	return p.Change("fetch "+names, func() error {
		cause := errors.New("there is no other node")
		for _, g := range append(masters, others[:min(len(others), 5)]...) {
			if g.Unit == as.Self.Name {
				continue
			}
			body, err := as.Self.Client.Open(ctx, api.PeerOf(g), http.MethodGet, api.ImagesPath+a.SHA256, nil)
			if err == nil {
				err = errors.Join(storeArchive(a.path, a.SHA256, body), body.Close())
			}
			if cause = err; err == nil {
				return nil
			}
		}
		return fmt.Errorf("no node supplies the archive of %s: %w; %s", names, cause, fix)
	})
}

func shuffled(grants []ledger.Grant) []ledger.Grant {
	rand.Shuffle(len(grants), func(i, j int) { grants[i], grants[j] = grants[j], grants[i] })
	return grants
}
