package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// floor times etcd and the API server alone, with their keys made and no kubelet.
func (b *bench) floor(ctx context.Context) error {
	var times []time.Duration
	for range b.runs {
		took, err := b.floorOnce(ctx)
		if err != nil {
			return err
		}
		times = append(times, took)
	}
	fmt.Printf("\nThe floor: etcd and the API server alone are ready in %s\n", spread(times))
	return nil
}

func (b *bench) floorOnce(ctx context.Context) (took time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	dir, err := os.MkdirTemp(b.dir, "floor")
	if err != nil {
		return 0, err
	}
	k := b.newKubeadm(dir, shape{masters: 1})
	defer func() { err = errors.Join(err, b.end(ctx, k.own, "floor")) }()
	if err := k.prepareModel(ctx); err != nil {
		return 0, err
	}
	mc, err := k.prepare(ctx, 0)
	if err == nil {
		err = k.configure(ctx, mc)
	}
	if err == nil {
		_, err = k.step(ctx, mc, "alone")
	}
	if err != nil {
		return 0, err
	}
	quiet(ctx)
	began := time.Now()
	if _, err := k.own.run(ctx, mc.ID, "systemctl", "start", "etcd", "kube-apiserver"); err != nil {
		return 0, err
	}
	err = until(ctx, func() error { return apiReady(ctx, mc) })
	return time.Since(began), err
}
