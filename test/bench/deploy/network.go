package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/kubernetes"

	"coven/shared/host"
)

// stepPatience bounds one wait for pods or for rules.
const stepPatience = time.Minute

// networkBench measures what NetworkPolicy costs, on one master and one worker. Local machines share
// the pages of their programs, so a second worker would lower the first one's proportional memory.
type networkBench struct {
	api      kubernetes.Interface
	machines machines
	worker   string
	pods     realPods
	policies *policyStore
	gauges   []*gauge

	// beside has, for each measurement of speeds, how many cores other processes kept busy.
	beside []float64
	// tracked is the most connections that the worker's conntrack held.
	tracked int
}

func (b *bench) network(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(b.runs+1)*patience)
	defer cancel()
	dir, err := os.MkdirTemp(b.dir, "network")
	if err != nil {
		return err
	}
	c := b.newCoven(dir, shape{})
	defer func() { err = errors.Join(err, b.end(ctx, c.machines(), "network")) }()
	bundle := host.Public(filepath.Join(dir, "bundle.yaml"), fmt.Appendf(nil, bundleText, 1, 1))
	if err := bundle.Write(); err != nil {
		return err
	}
	if err := c.run(ctx, "deploy", bundle.Path); err != nil {
		return err
	}
	n, err := newNetworkBench(ctx, c.machines())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.pods.close()) }()
	return n.run(ctx, b.runs)
}

func newNetworkBench(ctx context.Context, m machines) (*networkBench, error) {
	w := &witness{machines: m}
	master, masterErr := w.machine(ctx, "master", 0)
	worker, workerErr := w.machine(ctx, "worker", 0)
	if err := errors.Join(masterErr, workerErr); err != nil {
		return nil, err
	}
	if err := w.connect(ctx, master); err != nil {
		return nil, err
	}
	pods, err := startRealPods(ctx, w.client, worker.Hostname, master.Hostname)
	return &networkBench{api: w.client, machines: m, worker: worker.ID, pods: pods, policies: &policyStore{api: w.client}, gauges: newGauges(pods)}, err
}

// run goes through all layouts in each round, so that they meet the same host.
func (n *networkBench) run(ctx context.Context, rounds int) error {
	began := time.Now()
	size, err := createIdlePods(ctx, n.api)
	if err != nil {
		return fmt.Errorf("cannot create the idle pods: %w", err)
	}
	fmt.Printf("\nNetwork policies, with %d idle pods of %.1f kB each, made in %.0f s\n", idlePods, float64(size)/1000, time.Since(began).Seconds())
	var failures []error
	for round := 1; round <= rounds; round++ {
		for _, l := range layouts {
			began := time.Now()
			if err := n.switchTo(ctx, l); err != nil {
				return fmt.Errorf("cannot switch to %s: %w", l, err)
			}
			switched := time.Since(began)
			if err := n.measureSpeeds(ctx, l); err != nil {
				return fmt.Errorf("with %s: %w", l, err)
			}
			fmt.Fprintf(os.Stderr, "round %d, %s: in force after %.1f s, and measured after %.1f s\n", round, l, switched.Seconds(), time.Since(began).Seconds())
			if round == rounds && l != noPolicies {
				failures = append(failures, n.inspect(ctx, l))
			}
		}
	}
	for _, g := range n.gauges {
		g.print()
	}
	fmt.Printf("  Beside the load, other processes kept %s cores busy. The worker tracked at most %d connections.\n", medianAndRange(n.beside), n.tracked)
	return errors.Join(failures...)
}

// switchTo returns once traffic shows that the layout is in force.
func (n *networkBench) switchTo(ctx context.Context, l layout) error {
	if err := n.policies.clear(ctx); err != nil {
		return err
	}
	if err := n.pods.awaitOpen(ctx); err != nil || l == noPolicies {
		return err
	}
	if err := n.policies.add(ctx, l); err != nil {
		return err
	}
	return n.pods.awaitIsolated(ctx)
}

func (n *networkBench) measureSpeeds(ctx context.Context, under layout) error {
	quiet(ctx)
	before, began := hostBusy(), time.Now()
	for _, g := range n.gauges {
		if err := g.measure(ctx, under); err != nil {
			return err
		}
	}
	// The load itself fills one core.
	n.beside = append(n.beside, max(0, (hostBusy()-before)/time.Since(began).Seconds()-1))
	return n.checkConntrack(ctx)
}

// checkConntrack fails if the table is so full that the speeds may be those of its evictions.
func (n *networkBench) checkConntrack(ctx context.Context) error {
	const prefix = "/proc/sys/net/netfilter/nf_conntrack_"
	text, err := n.machines.run(ctx, n.worker, "cat", prefix+"count", prefix+"max")
	if err != nil {
		return err
	}
	var count, limit int
	if _, err := fmt.Sscan(text, &count, &limit); err != nil {
		return fmt.Errorf("cannot read the size of conntrack's table from %q: %w", text, err)
	}
	if n.tracked = max(n.tracked, count); count > limit*9/10 {
		return fmt.Errorf("the worker tracks %d connections of at most %d; raise net.netfilter.nf_conntrack_max on the host", count, limit)
	}
	return nil
}

// inspect measures all but the speeds, under the layout that is in force.
func (n *networkBench) inspect(ctx context.Context, l layout) error {
	fmt.Printf("  With %s, both strangers are denied\n", l)
	t := table{n.machines, n.worker}
	errs := []error{t.requireIdlePods(ctx), timeReactions(ctx, n.policies, n.pods)}
	fmt.Println("    The kernel's events on the worker's table when one label changes; target: no others")
	for _, r := range relabellings(n.pods) {
		// The wait keeps the undoing of one change out of the next one's events.
		errs = append(errs, t.countRewrites(ctx, n.api, r), n.pods.awaitIsolated(ctx))
	}
	return errors.Join(append(errs, printMemory(ctx, n.machines, n.worker, "after these changes"), n.restartEnforcer(ctx))...)
}

// restartEnforcer makes it list all pods and policies at once. It has done so when traffic follows a change again.
func (n *networkBench) restartEnforcer(ctx context.Context) error {
	began := time.Now()
	if _, err := n.machines.run(ctx, n.worker, "systemctl", "restart", policyService); err != nil {
		return err
	}
	restarted := time.Since(began)
	allow, _, err := openings(n.pods)[0].toggle(ctx, n.policies)
	if err != nil {
		return fmt.Errorf("after a restart of %s: %w", policyService, err)
	}
	fmt.Printf("    Traffic follows a change %.1f s after a restart of %s\n", (restarted + allow).Seconds(), policyService)
	return errors.Join(table{n.machines, n.worker}.requireIdlePods(ctx), printMemory(ctx, n.machines, n.worker, "after the restart"))
}
