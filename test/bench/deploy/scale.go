package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"
)

const few, many = 2, 20

// scale measures what has no counterpart in kubeadm, on one model of the core bundle.
func (b *bench) scale(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	dir, err := os.MkdirTemp(b.dir, "scale")
	if err != nil {
		return err
	}
	c := b.newCoven(dir, shape{})
	defer func() { err = errors.Join(err, b.end(ctx, c.machines(), "scale")) }()
	if err := c.run(ctx, "deploy", "core"); err != nil {
		return err
	}
	fmt.Println("\nThe core bundle")
	var addFew, addMany time.Duration
	for _, step := range []func() error{
		func() error { return c.repeat(ctx, b.runs, "the e2e action", "run", "e2e/0", "test") },
		func() error { return idle(ctx, "with 2 workers") },
		func() (err error) { addFew, err = c.add(ctx, few); return err },
		func() (err error) { addMany, err = c.add(ctx, many); return err },
		func() error {
			fmt.Printf("  adding %d takes %.1f times as long as adding %d\n", many, addMany.Seconds()/addFew.Seconds(), few)
			return c.repeat(ctx, 1, "the e2e action on all of them", "run", "e2e/0", "test")
		},
		func() error { return c.repeat(ctx, 3*b.runs, "status", "status") },
		func() error { return c.repeat(ctx, 3*b.runs, "deploy again", "deploy", "core") },
		func() error { return idle(ctx, fmt.Sprintf("with %d workers", workers+few+many)) },
	} {
		quiet(ctx)
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (c *coven) repeat(ctx context.Context, runs int, title string, args ...string) error {
	var times []time.Duration
	for range runs {
		began := time.Now()
		if err := c.run(ctx, args...); err != nil {
			return err
		}
		times = append(times, time.Since(began))
	}
	fmt.Printf("  %s: %s\n", title, spread(times))
	return nil
}

// add times the command, which returns when the new nodes are Ready.
func (c *coven) add(ctx context.Context, n int) (time.Duration, error) {
	before, began := sampleCPU(), time.Now()
	err := c.run(ctx, "add-unit", "worker", "-n", strconv.Itoa(n))
	took := time.Since(began)
	if err == nil {
		fmt.Printf("  add %d workers: %.1f s\n    %s\n", n, took.Seconds(), sampleCPU().since(before).describe(took))
	}
	return took, err
}
