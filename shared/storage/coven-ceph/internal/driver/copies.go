package driver

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"

	"coven/shared/storage/coven-ceph/internal/volume"
)

// copiesAtOnce keeps copies from crowding out etcd and the API server, which share the master.
const copiesAtOnce = 4

// copies keeps track of the copies that are under way. A long one outlasts the call that began it.
type copies struct {
	mu      sync.Mutex
	slots   chan struct{}
	cancels map[volume.Handle]context.CancelCauseFunc
	// failures has the last error of each volume that is not copied yet, which would reach no caller otherwise.
	failures map[volume.Handle]error
}

func (c *copies) locked(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slots == nil {
		c.slots, c.cancels, c.failures = make(chan struct{}, copiesAtOnce), map[volume.Handle]context.CancelCauseFunc{}, map[volume.Handle]error{}
	}
	work()
}

// run calls work when a slot is free, with a context that stop ends.
func (c *copies) run(ctx context.Context, h volume.Handle, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.locked(func() { c.cancels[h] = cancel })
	defer c.locked(func() { delete(c.cancels, h) })
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
		return work(ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// stop ends a volume's copy, if it waits or is of a folder. librbd's copy of an image cannot be interrupted.
func (c *copies) stop(h volume.Handle) {
	c.locked(func() {
		if cancel := c.cancels[h]; cancel != nil {
			cancel(volume.Errorf(codes.Aborted, "the copy was stopped"))
		}
	})
}

// setFailure forgets the volume if err is nil.
func (c *copies) setFailure(h volume.Handle, err error) {
	c.locked(func() {
		if c.failures[h] = err; err == nil {
			delete(c.failures, h)
		}
	})
}

func (c *copies) failure(h volume.Handle) (err error) {
	c.locked(func() { err = c.failures[h] })
	return err
}
