package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
)

const workers = 2

// shape is a cluster to compare on.
type shape struct {
	title   string
	masters int
	// loaded starts the clock once the machines run containerd with all images in it.
	loaded bool
	// grow goes on to add a worker.
	grow bool
	// rival names the side that Coven is compared with. It is kubeadm if empty.
	rival string
}

// The names of the sides. A plain Coven has its optional add-ons turned off.
const covenSide, kubeadmSide, plainSide = "Coven", "kubeadm", "plain"

func (s shape) sides() [2]string { return [2]string{covenSide, cmp.Or(s.rival, kubeadmSide)} }

// side is one way to a cluster, for one run.
type side interface {
	machines() machines
	// load makes the machines and imports the images.
	load(context.Context) error
	// deploy does the rest, or all if load was not called.
	deploy(context.Context) error
	addWorker(context.Context) error
	// steps tells what the side did on its way, as far as it has come.
	steps(context.Context) ([]mark, error)
}

// timing is one run up to the answer.
type timing struct {
	took time.Duration
	// path has the side's steps and Kubernetes' own, by the time since the start.
	path []span
	cpu  profile
}

// compare alternates between the sides, so that both meet the same host.
func (b *bench) compare(ctx context.Context, s shape) error {
	var deployed, grown [2][]timing
	for run := range b.runs {
		for i, name := range s.sides() {
			if b.covenOnly && i > 0 {
				continue
			}
			deploy, grow, err := b.once(ctx, s, name)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			fmt.Fprintf(os.Stderr, "%s: run %d of %s took %.1f s\n", s.title, run+1, name, deploy.took.Seconds())
			deployed[i], grown[i] = append(deployed[i], deploy), append(grown[i], grow)
		}
	}
	printComparison(s.title, s.sides(), deployed)
	if s.grow {
		printComparison("Add one worker", s.sides(), grown)
	}
	return nil
}

func (b *bench) once(ctx context.Context, s shape, name string) (deploy, grow timing, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	dir, err := os.MkdirTemp(b.dir, name)
	if err != nil {
		return deploy, grow, err
	}
	var way side = b.newKubeadm(dir, s)
	if name != kubeadmSide {
		c := b.newCoven(dir, s)
		way, c.plain = c, name == plainSide
	}
	defer func() { err = errors.Join(err, b.end(ctx, way.machines(), name), os.RemoveAll(dir)) }()
	if s.loaded {
		if err := way.load(ctx); err != nil {
			return deploy, grow, err
		}
	}
	w := &witness{machines: way.machines(), masters: s.masters}
	if deploy, err = race(ctx, way, way.deploy, w.firstAnswer); err != nil || !s.grow {
		return deploy, grow, err
	}
	if err := w.settled(ctx); err != nil {
		return deploy, grow, err
	}
	grow, err = race(ctx, way, way.addWorker, func(ctx context.Context) ([]mark, error) { return w.answerOn(ctx, workers) })
	return deploy, grow, err
}

// race times watch while act runs. Both must succeed, but the clock stops with watch.
func race(ctx context.Context, way side, act func(context.Context) error, watch func(context.Context) ([]mark, error)) (t timing, err error) {
	quiet(ctx)
	var marks []mark
	before, began := sampleCPU(), time.Now()
	g, racing := errgroup.WithContext(ctx)
	g.Go(func() error { return act(racing) })
	g.Go(func() (err error) {
		marks, err = watch(racing)
		t.took, t.cpu = time.Since(began), sampleCPU().since(before)
		return err
	})
	if err := g.Wait(); err != nil {
		return t, err
	}
	own, err := way.steps(ctx)
	t.path = pathOf(began, t.took, append(own, marks...))
	return t, err
}
