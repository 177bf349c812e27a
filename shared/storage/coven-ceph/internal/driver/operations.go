package driver

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"coven/shared/storage/coven-ceph/internal/volume"
)

const (
	// callTimeout is below the kubelet's two minutes, so that the kubelet gets the driver's error and not its own timeout.
	callTimeout = 110 * time.Second
	workTimeout = 30 * time.Minute
)

// operations lets one operation at a time work on a volume. The work outlives a
// caller who gives up, so that a long one is finished over several calls.
type operations struct {
	mu      sync.Mutex
	running map[string]chan struct{}
}

// run does work for a CSI call. Its errors start with the verb and the key, such as "stage" and a handle. The work
// may outlive a failed run, so read its results only if run succeeds.
func (o *operations) run(ctx context.Context, verb, key string, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	finish, err := o.begin(ctx, key)
	if err != nil {
		return fmt.Errorf("cannot %s %s: %w", verb, key, err)
	}
	done := make(chan error, 1)
	go func() {
		defer finish()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), workTimeout)
		defer cancel()
		err := work(ctx)
		if err != nil {
			err = fmt.Errorf("cannot %s %s: %w", verb, key, err)
			slog.Warn(err.Error())
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return volume.Errorf(codes.DeadlineExceeded, `cannot %s %s yet: the work goes on; if this lasts, see "ceph status"`, verb, key)
	}
}

func (o *operations) begin(ctx context.Context, key string) (finish func(), err error) {
	for {
		o.mu.Lock()
		earlier, busy := o.running[key]
		if !busy {
			break
		}
		o.mu.Unlock()
		select {
		case <-earlier:
		case <-ctx.Done():
			return nil, volume.Errorf(codes.Aborted, `an earlier call is still at work; if this lasts, see "ceph status"`)
		}
	}
	defer o.mu.Unlock()
	if o.running == nil {
		o.running = map[string]chan struct{}{}
	}
	finished := make(chan struct{})
	o.running[key] = finished
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.running, key)
		close(finished)
	}, nil
}
