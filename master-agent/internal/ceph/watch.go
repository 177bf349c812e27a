package ceph

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/node"
	"coven/shared/storage"
)

// watchCeph puts Ceph's health and capacity in the status.
func (c *Connection) watchCeph(ctx context.Context, p *phase.Pass, config string) error {
	for _, f := range p.View.Fences {
		if f.Shared {
			p.Warn("%s cannot be fenced in Ceph, which sees another node or a monitor at its address; its volumes stay until its machine has dropped its mounts", f.Unit)
			continue
		}
		p.Warn("%s is fenced in Ceph at %s until its machine has dropped its mounts", f.Unit, f.Addresses)
	}
	if waits := RotationWaitsFor(p.View); waits != "" && p.Record.Ceph.RotationNeeds == "" {
		p.Warn("the keys to Ceph are being replaced; waiting for %s", waits)
	}
	probe := c.cephHealth.Poll(ctx, c.Jobs, p, config, healthEvery, func(ctx context.Context) (storage.Probe, error) {
		return node.RunDriver[storage.Probe](ctx, nil, "probe", "--config", storage.ControllerConfig)
	})
	if !probe.Known {
		return phase.Waiting("waiting for Ceph's health")
	}
	c.Observe(probe.Value, probe.Err)
	c.probeFails = probe.Err != nil
	switch {
	case probe.Err != nil && time.Since(probe.FailingSince) < downGrace:
		return health.Waiting(codeCephDown, "waiting for Ceph: %v", probe.Err)
	case probe.Err != nil:
		return health.Blocked(codeCephDown, "%v", probe.Err).Healing()
	}
	ceph, bag := probe.Value, p.Record.Ceph
	bag.Health, bag.Capacity = ceph.Health, fmt.Sprintf("%s used, %s free", roughly(ceph.Used), roughly(ceph.Available))
	p.PrependMessage("Ceph " + bag.Health + ", " + bag.Capacity)
	if len(ceph.Checks) > 0 {
		p.Warn("Ceph reports: %s", strings.Join(ceph.Checks, "; "))
	}
	if !ceph.HasFileSystem {
		p.Warn("Ceph has no file system %s, so class %s makes no volume; create it, or set %s", p.View.Storage.FileSystem, storage.ClassCephFS, catalog.OptCephFileSystem)
	}
	return nil
}

// roughly words a size coarsely, since each change of it is gossiped.
func roughly(bytes uint64) string {
	size, unit := float64(bytes)/(1<<30), "GiB"
	if size >= 1024 {
		size, unit = size/1024, "TiB"
	}
	if size >= 10 {
		return fmt.Sprintf("%.0f %s", math.Round(size), unit)
	}
	return fmt.Sprintf("%.1f %s", size, unit)
}
