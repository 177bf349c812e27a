package checks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"coven/shared/storage"
)

const (
	// volumeSize is a little over the least that xfs takes.
	volumeSize = 320 << 20
	grownSize  = 2 * volumeSize
)

// cephChecks use volumes of each of Ceph's classes.
type cephChecks struct {
	in    *workspace
	nodes *nodeSet
	// on is set by driverRegistered.
	on [2]node
}

func (c *cephChecks) volumes() []check {
	moved := &volume{in: c.in, on: &c.on, name: "move"}
	ext4 := &volume{in: c.in, on: &c.on, name: "ext4", class: new(storage.ClassExt4)}
	block := &volume{in: c.in, on: &c.on, name: "block", class: new(storage.ClassExt4), block: true}
	shared := &volume{in: c.in, on: &c.on, name: "share", class: new(storage.ClassCephFS), shared: true}
	grown := &volume{in: c.in, on: &c.on, name: "grow"}

	needs := []string{"storage-driver", "namespace"}
	uses := []check{
		{moved.check(), needs, moved.steps(moved.start(0), moved.write(0), moved.stop(0), moved.start(1), moved.read(1))},
		{ext4.check(), needs, ext4.steps(ext4.start(0), ext4.write(0), ext4.read(0))},
		{block.check(), needs, block.steps(block.start(1), block.write(1), block.read(1))},
		{shared.check(), needs, shared.steps(shared.start(0, 1), shared.write(0), shared.read(1), shared.write(1), shared.read(0))},
		{grown.check(), needs, grown.steps(grown.start(1), grown.write(1), grown.grow(1), grown.read(1))},
	}
	var used []string
	for _, use := range uses {
		used = append(used, use.name)
	}
	return slices.Concat(
		[]check{{"storage-driver", []string{"nodes"}, c.driverRegistered}},
		uses,
		[]check{{"storage-delete", used, deleteAll(moved, ext4, block, shared, grown)}},
	)
}

// driverRegistered also picks the two nodes that the volumes are used on. They are
// the same if the cluster has only one.
func (c *cephChecks) driverRegistered(ctx context.Context) error {
	list, err := c.in.client.StorageV1().CSINodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("cannot list the CSINodes: %w", err)
	}
	registered := map[string]bool{}
	for _, n := range list.Items {
		registered[n.Name] = slices.ContainsFunc(n.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == storage.Driver })
	}
	var errs []error
	for _, n := range c.nodes.ready {
		if !registered[n.name] {
			errs = append(errs, fmt.Errorf("driver %s has not registered on node %s; see the status of its unit", storage.Driver, n.name))
		}
	}
	// Take the last two nodes, since workers' names tend to sort after masters'.
	last := len(c.nodes.ready) - 1
	c.on = [2]node{c.nodes.ready[max(last-1, 0)], c.nodes.ready[last]}
	return errors.Join(errs...)
}

// grow doubles the volume under a running pod.
func (v *volume) grow(side int) step {
	var before int64
	measure := func(ctx context.Context) (err error) {
		before, err = v.space(ctx, side)
		return err
	}
	ask := func(ctx context.Context) error {
		patch := fmt.Appendf(nil, `{"spec":{"resources":{"requests":{"storage":"%d"}}}}`, grownSize)
		if _, err := v.claims().Patch(ctx, v.name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return fmt.Errorf("cannot ask for more space: %w", err)
		}
		return nil
	}
	compare := func(ctx context.Context) error {
		after, err := v.space(ctx, side)
		// The file system keeps some of the new space for itself.
		if err == nil && after-before < (grownSize-volumeSize)*3/4 {
			err = fmt.Errorf("the claim has doubled, but pod %s sees %d MiB, after %d MiB", v.pod(side).name, after>>20, before>>20)
		}
		return err
	}
	return inOrder(measure, ask, v.awaitGrowth(side), compare)
}

func (v *volume) awaitGrowth(side int) step {
	return func(ctx context.Context) error {
		claim, err := v.claims().Get(ctx, v.name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("cannot read claim %s: %w", v.name, err)
		}
		size, stage := claim.Status.Capacity.Storage(), claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
		if size.Value() >= grownSize {
			return nil
		}
		if stage == corev1.PersistentVolumeClaimNodeResizePending {
			// A kubelet looks at a pod's volumes about once a minute, or when the pod changes.
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"coven/nudged":"%d"}}}`, time.Now().Truncate(2*time.Second).Unix())
			if _, err := v.pods().Patch(ctx, v.pod(side).name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				return fmt.Errorf("cannot annotate pod %s: %w", v.pod(side).name, err)
			}
		}
		return errors.New(explain(fmt.Sprintf("claim %s has not grown from %s", v.name, size), string(stage)))
	}
}

func deleteAll(volumes ...*volume) step {
	deleted := map[*volume]bool{}
	return func(ctx context.Context) error {
		var errs []error
		for _, v := range volumes {
			var err error
			if !deleted[v] {
				err = v.delete(ctx)
				deleted[v] = err == nil
			}
			if err == nil {
				err = v.gone(ctx)
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	}
}
