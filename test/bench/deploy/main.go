// Command deploy measures Coven on local machines, beside plain kubeadm. It needs
// root and what "make bench" builds; docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"coven/test/sandbox"
)

// part is a measurement that can be run alone.
type part struct {
	name string
	run  func(*bench, context.Context) error
}

var parts = []part{
	{"bare", func(b *bench, ctx context.Context) error {
		return b.compare(ctx, shape{title: "1 master and 2 workers, from no machines", masters: 1, grow: true})
	}},
	{"loaded", func(b *bench, ctx context.Context) error {
		return b.compare(ctx, shape{title: "1 master and 2 workers, with the images loaded", masters: 1, loaded: true})
	}},
	{"ha", func(b *bench, ctx context.Context) error {
		return b.compare(ctx, shape{title: "3 masters and 2 workers, from no machines", masters: 3})
	}},
	{"addons", func(b *bench, ctx context.Context) error {
		return b.compare(ctx, shape{title: "1 master and 2 workers, with the default add-ons and without", masters: 1, grow: true, rival: plainSide})
	}},
	{"floor", (*bench).floor},
	{"scale", (*bench).scale},
	{"network", (*bench).network},
}

func main() {
	sandbox.Enter()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "ERROR", err)
		os.Exit(1)
	}
}

func run() (err error) {
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	runs := flag.Int("runs", 3, "runs of each side, of which the median counts")
	only := flag.String("parts", strings.Join(names, ","), "what to measure")
	alone := flag.Bool("coven-only", false, "leave kubeadm out")
	logs := flag.String("logs", "", "a folder for the machines' journals")
	flag.Parse()
	wanted := strings.Split(*only, ",")
	if *runs < 1 || slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(names, name) }) {
		return fmt.Errorf("-runs must be 1 or more, and -parts some of %s", strings.Join(names, ","))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b, err := newBench(*runs)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	b.covenOnly, b.logs = *alone, *logs
	fmt.Printf("Kubernetes %s on %s; medians of %d runs\n", b.payload.Kubernetes, hardware(), b.runs)
	for _, p := range parts {
		if !slices.Contains(wanted, p.name) {
			continue
		}
		if err := p.run(b, ctx); err != nil {
			return fmt.Errorf("cannot measure %s: %w", p.name, err)
		}
	}
	return nil
}
