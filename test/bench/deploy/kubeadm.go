package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/shared/catalog"
)

//go:embed kubeadm.sh
var script string

// These find in what "kubeadm init" printed the commands that it tells to run.
var (
	joinCommand    = regexp.MustCompile(`kubeadm join (\S+) --token (\S+) \\\s+--discovery-token-ca-cert-hash (\S+)`)
	certificateKey = regexp.MustCompile(`--certificate-key (\w+)`)
)

// kubeadm runs kubeadm.sh on every machine at once. Each goes on as soon as it can.
type kubeadm struct {
	*bench
	shape
	own machines

	mu    sync.Mutex
	marks []mark
	// prepared has the machines by number. founded is closed once printed is set.
	prepared map[int]provider.Machine
	founded  chan struct{}
	printed  string
}

func (b *bench) newKubeadm(dir string, s shape) *kubeadm {
	return &kubeadm{bench: b, shape: s, own: openMachines(dir), prepared: map[int]provider.Machine{}, founded: make(chan struct{})}
}

func (k *kubeadm) machines() machines { return k.own }

func (k *kubeadm) steps(context.Context) ([]mark, error) { return k.marks, nil }

// done notes a step of the first master, or of the worker that is added.
func (k *kubeadm) done(n int, step string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if n == 0 || n == k.masters+workers {
		k.marks = append(k.marks, mark{step, time.Now()})
	}
}

func (k *kubeadm) step(ctx context.Context, mc provider.Machine, args ...string) (string, error) {
	return k.own.run(ctx, mc.ID, append([]string{"sh", "-c", script, "kubeadm.sh"}, args...)...)
}

func (k *kubeadm) prepareModel(ctx context.Context) error {
	// These are the script's ranges, and kubeadm's for Services.
	avoid := []netip.Prefix{netip.MustParsePrefix("10.240.0.0/13"), netip.MustParsePrefix("10.96.0.0/12")}
	return k.own.Prepare(ctx, local.Setup{Image: k.image, Runc: k.payload.Path("bin/runc"), Avoid: avoid})
}

func (k *kubeadm) everyMachine(ctx context.Context, f func(context.Context, int) error) error {
	if len(k.prepared) == 0 {
		if err := k.prepareModel(ctx); err != nil {
			return err
		}
	}
	g, ctx := errgroup.WithContext(ctx)
	for n := range k.masters + workers {
		g.Go(func() error { return f(ctx, n) })
	}
	return g.Wait()
}

func (k *kubeadm) load(ctx context.Context) error {
	return k.everyMachine(ctx, func(ctx context.Context, n int) error { _, err := k.prepare(ctx, n); return err })
}

func (k *kubeadm) deploy(ctx context.Context) error { return k.everyMachine(ctx, k.bringUp) }

func (k *kubeadm) addWorker(ctx context.Context) error { return k.bringUp(ctx, k.masters+workers) }

// prepare makes a machine as Coven does, but for the agent.
func (k *kubeadm) prepare(ctx context.Context, n int) (provider.Machine, error) {
	k.mu.Lock()
	mc, prepared := k.prepared[n]
	k.mu.Unlock()
	if prepared {
		return mc, nil
	}
	role, number := catalog.Master, n
	if n >= k.masters {
		role, number = catalog.Worker, n-k.masters
	}
	request := provider.Request{ID: strconv.Itoa(n), Hostname: fmt.Sprintf("%s-%d", role, number)}
	preload, err := local.NewPreload(k.cache, k.payload, role)
	if err == nil {
		mc, err = k.own.Create(ctx, request, preload)
	}
	if err != nil {
		return mc, err
	}
	k.done(n, "machines")
	if _, err := k.step(ctx, mc, "network", mc.Address.String()); err != nil {
		return mc, err
	}
	if _, err := k.step(ctx, mc, "prepare"); err != nil {
		return mc, err
	}
	k.done(n, "containerd and images")
	k.mu.Lock()
	defer k.mu.Unlock()
	k.prepared[n] = mc
	return mc, nil
}

func (k *kubeadm) configure(ctx context.Context, mc provider.Machine) error {
	_, err := k.step(ctx, mc, "configure", mc.Address.String(), k.payload.Kubernetes, k.payload.Etcd, k.payload.CoreDNS)
	return err
}

func (k *kubeadm) bringUp(ctx context.Context, n int) error {
	mc, err := k.prepare(ctx, n)
	if err != nil {
		return err
	}
	if n == 0 {
		return k.found(ctx, mc)
	}
	select {
	case <-k.founded:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	join, key := joinCommand.FindStringSubmatch(k.printed), certificateKey.FindStringSubmatch(k.printed)
	if join == nil || n < k.masters && key == nil {
		return errors.New("kubeadm init printed no command to join with")
	}
	args := []string{"join", join[1], "--token", join[2], "--discovery-token-ca-cert-hash", join[3]}
	if n < k.masters {
		args = append(args, "--control-plane", "--certificate-key", key[1])
	}
	_, err = k.step(ctx, mc, args...)
	k.done(n, "kubeadm join")
	return err
}

func (k *kubeadm) found(ctx context.Context, mc provider.Machine) (err error) {
	if err := k.configure(ctx, mc); err != nil {
		return err
	}
	args := []string{"init"}
	if k.masters > 1 {
		args = append(args, "--upload-certs")
	}
	if k.printed, err = k.step(ctx, mc, args...); err == nil {
		k.done(0, "kubeadm init")
		close(k.founded)
	}
	return err
}
