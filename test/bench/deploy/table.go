package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"coven/cli/provider"
)

const (
	policyTable = "inet coven-policy"
	// afterChange is how long the table is watched after a change. It is longer than the time between an agent's passes.
	afterChange = 5 * time.Second
)

// table is the kernel's side of the policies, on one machine.
type table struct {
	machines machines
	id       string
}

var addressPattern = regexp.MustCompile(`\d+\.\d+\.\d+\.\d+`)

// countIdlePods returns how many idle pods have their address in a listing.
func countIdlePods(listing string) (n int) {
	listed := map[string]bool{}
	for _, address := range addressPattern.FindAllString(listing, -1) {
		listed[address] = true
	}
	for i := range idlePods {
		if listed[idleAddress(i).String()] {
			n++
		}
	}
	return n
}

// requireIdlePods fails unless the node knows every idle pod.
func (t table) requireIdlePods(ctx context.Context) error {
	listing, err := t.machines.run(ctx, t.id, "nft", "list table "+policyTable)
	if err != nil {
		return err
	}
	if n := countIdlePods(listing); n != idlePods {
		return fmt.Errorf("the worker's table has the addresses of %d idle pods, not %d", n, idlePods)
	}
	fmt.Printf("    The worker's table has the addresses of all %d idle pods, in %d chains and %d sets and maps\n",
		idlePods, strings.Count(listing, "\n\tchain "), strings.Count(listing, "\n\tset ")+strings.Count(listing, "\n\tmap "))
	return nil
}

// transcript is the output of a command that still runs.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// watch returns what "nft monitor" prints during a change.
func (t table) watch(ctx context.Context, change func(context.Context) error) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stepPatience)
	defer cancel()
	var events transcript
	finished := errors.New("the watch is finished")
	g, ctx := errgroup.WithContext(ctx)
	// The monitor has no other way to show that it listens, and that it has printed all earlier events.
	mark := func(name string) error {
		return until(ctx, func() error {
			if strings.Contains(events.String(), name) {
				return nil
			}
			_, err := t.machines.run(ctx, t.id, "nft", fmt.Sprintf("add table inet %s; delete table inet %[1]s", name))
			return errors.Join(err, errors.New("nft monitor has not printed "+name))
		})
	}
	g.Go(func() error {
		err := t.machines.Exec(ctx, t.id, provider.Command{Args: []string{"nft", "monitor"}, Stdout: &events, Stderr: &events})
		return errors.Join(errors.New("nft monitor ended"), err)
	})
	g.Go(func() error {
		if err := mark("bench-begin"); err != nil {
			return err
		}
		if err := change(ctx); err != nil {
			return err
		}
		time.Sleep(afterChange)
		if err := mark("bench-end"); err != nil {
			return err
		}
		return finished
	})
	if err := g.Wait(); !errors.Is(err, finished) {
		return "", err
	}
	return events.String(), nil
}

// sortEvents splits the policy table's events into those on elements with a pod's address, and all
// others. nft's report that it lost events counts among the others.
func sortEvents(events string, pod netip.Addr) (own, others []string) {
	for line := range strings.Lines(events) {
		line = strings.TrimSpace(line)
		switch {
		case strings.Contains(line, " element "+policyTable+" ") && slices.Contains(addressPattern.FindAllString(line, -1), pod.String()):
			own = append(own, line)
		case strings.Contains(line+" ", " "+policyTable+" ") || strings.Contains(line, "ERROR"):
			others = append(others, line)
		}
	}
	return own, others
}

// relabelling is a change of one label of one pod.
type relabelling struct {
	title           string
	namespace, name string
	address         netip.Addr
	label, from, to string
}

func relabellings(p realPods) []relabelling {
	return []relabelling{
		// The worker already has a client, so this pod is not the first with its combination of policies.
		{"a pod on the worker becomes a client", namespace, p.nearStranger.name, p.nearStranger.address, roleLabel, otherRole, clientRole},
		{"a pod elsewhere becomes a client", namespace, p.farStranger.name, p.farStranger.address, roleLabel, otherRole, clientRole},
		// These two applications share a namespace, and have different rights in each layout.
		{"an idle pod changes its application", appNamespace(0), idleName(0), idleAddress(0), appLabel, appName(0), appName(namespaces)},
	}
}

func (r relabelling) set(ctx context.Context, api kubernetes.Interface, value string) error {
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, r.label, value)
	_, err := api.CoreV1().Pods(r.namespace).Patch(ctx, r.name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// countRewrites makes a change while it watches the table, and then takes the change back.
func (t table) countRewrites(ctx context.Context, api kubernetes.Interface, r relabelling) error {
	events, err := t.watch(ctx, func(ctx context.Context) error { return r.set(ctx, api, r.to) })
	if err := errors.Join(err, r.set(ctx, api, r.from)); err != nil {
		return err
	}
	own, others := sortEvents(events, r.address)
	if len(own)+len(others) == 0 {
		return fmt.Errorf("the table did not change when %s", r.title)
	}
	fmt.Printf("      %-38s %d on its own elements, %d others: %s\n", r.title, len(own), len(others), verdict(len(others) == 0))
	for _, line := range others[:min(len(others), 10)] {
		fmt.Printf("        %s\n", line)
	}
	return nil
}
