package node

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/relation"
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
	return runtimeOf(p).importImages(ctx, p, &im.current, archivesOf(files), nil)
}

// apiServerImages are all that the API server needs.
var apiServerImages = []string{"images/pause.tar", "images/etcd.tar", "images/kube-apiserver.tar"}

// importImages imports the archives that the runtime lacks. obtain, unless it is nil, first puts each of those on the disk.
func (r containerRuntime) importImages(ctx context.Context, p *phase.Pass, checked *recheck, archives []archive, obtain func(archive) error) error {
	obtainAll := func(archives []archive) (err error) {
		for i := 0; obtain != nil && err == nil && i < len(archives); i++ {
			err = obtain(archives[i])
		}
		return err
	}
	return checked.every(imageRecheck, fmt.Sprint(archives), func() error {
		can, err := r.canImport(ctx)
		if err != nil {
			return err
		} else if !can {
			if err := obtainAll(archives); err != nil {
				return err
			}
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
		if err := obtainAll(archives); err != nil {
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

// NextPayload is the phase that prepares the payload of an upgrade, and removes the payloads that are no longer used.
func (im *Images) NextPayload() phase.Phase {
	return phase.Phase{
		Name: "next-payload", Summary: "Verify the payload of an upgrade and import its images; remove the one before", NonBlocking: true,
		Run: func(ctx context.Context, p *phase.Pass) error {
			if err := im.stage(ctx, p); err != nil {
				return err
			}
			p.Staged = p.View.Spec.Payload
			return runtimeOf(p).retirePayloads(ctx, p)
		},
	}
}

// stage imports an upgrade's images before the node's turn, since the add-ons are upgraded first. An
// image that has the name of one in use waits for the turn.
func (im *Images) stage(ctx context.Context, p *phase.Pass) error {
	target := ledger.SetupOf(p.View.Spec)
	if target.Payloads == p.Setup.Payloads {
		return nil
	}
	if err := requirePayload(p.View, p.Self.Unit, target.Node); err != nil {
		return err
	}
	coming, err := im.Payloads.files(target)
	if err != nil {
		return err
	}
	running, err := im.Payloads.files(p.Setup)
	if err != nil {
		return err
	}
	return runtimeOf(p).importImages(ctx, p, &im.next, archivesOf(slices.DeleteFunc(coming, func(f payloadFile) bool {
		return slices.ContainsFunc(running, func(r payloadFile) bool { return r.Image == f.Image })
	})), nil)
}

// requirePayload fails, with the command that fixes it, if the machine lacks a payload.
func requirePayload(v relation.View, self ledger.Unit, id string) error {
	if _, err := OpenPayload(id); err != nil {
		fix := "upgrade --payload FOLDER"
		if v.Juju {
			fix = fmt.Sprintf("attach-resource %s %s=./%s", self.App(), catalog.PayloadResource, payload.ArchiveName)
		}
		return phase.Blocked("this machine lacks payload %.12s, which the cluster moves to; run: %s", id, v.Command(fix))
	}
	return nil
}

func (r containerRuntime) retirePayloads(ctx context.Context, p *phase.Pass) error {
	// A failed trial returns to an older payload, which this pass does not know.
	if p.Trial {
		return nil
	}
	named := slices.Concat(p.Setup.List(), []string{p.View.Spec.Payload}, p.View.Rollout.AddonPayloads())
	var kept []string
	var retired []*payload.Payload
	for _, pl := range localPayloads() {
		used := host.Exists(pl.Path(payload.UsedMark))
		if !slices.Contains(named, pl.ID) && used {
			retired = append(retired, pl)
			continue
		}
		kept = append(kept, pl.Images()...)
		if slices.Contains(named, pl.ID) && !used && !p.DryRun {
			if err := host.Public(pl.Path(payload.UsedMark), nil).Write(); err != nil {
				return err
			}
		}
	}
	for _, pl := range retired {
		images := slices.DeleteFunc(pl.Images(), func(name string) bool { return slices.Contains(kept, name) })
		err := p.Change(fmt.Sprintf("remove payload %.12s", pl.ID), func() error {
			// The images of another runtime are for its operator or the kubelet to remove.
			if can, err := r.canImport(ctx); err != nil {
				return err
			} else if can && len(images) > 0 {
				// ctr only warns of a name that it does not have.
				if _, err := r.ctr(ctx, append([]string{"images", "delete"}, images...)...); err != nil {
					return err
				}
			}
			return os.RemoveAll(pl.Dir)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
