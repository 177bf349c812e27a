package driver

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/volume"
)

var (
	original = volume.Handle{Kind: storage.RBD, Store: "pool", Name: "original"}
	clone    = volume.Handle{Kind: storage.RBD, Store: "pool", Name: "clone"}
	cloning  = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: original.String()}}}
)

// fakeCeph holds a clone and its snapshot. It stops answering after some steps, as if the controller had crashed.
type fakeCeph struct {
	Volumes
	Snapshots
	// stepsLeft is negative for no limit.
	stepsLeft int
	copyTakes time.Duration
	copyErr   error
	// clone is Foreign while there is none.
	clone     volume.State
	snapshots map[string]bool
}

func (f *fakeCeph) step(change func()) error {
	if f.stepsLeft == 0 {
		return volume.ErrUnreachable
	}
	f.stepsLeft--
	change()
	return nil
}

func (f *fakeCeph) Discard(context.Context, volume.Handle) (size int64, err error) {
	err = f.step(func() {
		if f.clone.Finished() {
			size = volume.MiB
		} else {
			f.clone = volume.Foreign
		}
	})
	return size, err
}

func (f *fakeCeph) Copy(ctx context.Context, _ volume.Handle, _ volume.Snapshot, _ int64) error {
	if err := f.step(func() { f.clone = volume.Copying }); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(f.copyTakes):
	}
	if f.copyErr != nil {
		return f.copyErr
	}
	return f.step(func() { f.clone = volume.Blank })
}

func (f *fakeCeph) Delete(context.Context, volume.Handle) error {
	return f.step(func() { f.clone = volume.Foreign })
}

func (f *fakeCeph) CreateSnapshot(_ context.Context, s volume.Snapshot) (volume.SnapshotInfo, error) {
	return volume.SnapshotInfo{Size: volume.MiB}, f.step(func() { f.snapshots[s.Name] = true })
}

func (f *fakeCeph) FindSnapshot(context.Context, volume.Snapshot) (volume.SnapshotInfo, error) {
	return volume.SnapshotInfo{}, errors.New("a clone looks for no snapshot")
}

func (f *fakeCeph) OwnSnapshot(_ context.Context, name string) (s *volume.Snapshot, err error) {
	err = f.step(func() {
		if f.snapshots[name] {
			s = &volume.Snapshot{Volume: original, Name: name}
		}
	})
	return s, err
}

func (f *fakeCeph) DeleteSnapshot(_ context.Context, s volume.Snapshot) error {
	return f.step(func() { delete(f.snapshots, s.Name) })
}

func (f *fakeCeph) controller() *Controller { return &Controller{Volumes: f, Snapshots: f} }

func TestACloneIsFinishedOrRemovedAfterAnyCrash(t *testing.T) {
	for steps, done := 0, false; !done; steps++ {
		crashed := fakeCeph{stepsLeft: steps, snapshots: map[string]bool{}}
		_, err := crashed.controller().createFrom(t.Context(), clone, cloning, volume.MiB)
		done = err == nil
		after := func(what string, want volume.State, call func(*Controller) error) {
			f := fakeCeph{stepsLeft: -1, clone: crashed.clone, snapshots: maps.Clone(crashed.snapshots)}
			if err := call(f.controller()); err != nil || f.clone != want || len(f.snapshots) > 0 {
				t.Errorf("%s after %d steps: the clone is %q, with the snapshots %v: %v", what, steps, f.clone, f.snapshots, err)
			}
		}
		after("a retry", volume.Blank, func(c *Controller) error {
			_, err := c.createFrom(t.Context(), clone, cloning, volume.MiB)
			return err
		})
		after("a deletion", volume.Foreign, func(c *Controller) error {
			_, err := c.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: clone.String()})
			return err
		})
	}
}

func TestALongCopySaysHowItGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeCeph{stepsLeft: -1, snapshots: map[string]bool{}, copyTakes: 2 * workTimeout, copyErr: errors.New("the pool is full")}
		c := f.controller()
		for _, want := range []string{"still being copied", "after a try failed: the pool is full"} {
			if _, err := c.createFrom(t.Context(), clone, cloning, volume.MiB); volume.Code(err) != codes.Aborted || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
			time.Sleep(f.copyTakes)
		}
	})
}

func TestAnEmptySourceStopsACopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeCeph{stepsLeft: -1, snapshots: map[string]bool{}, copyTakes: time.Hour}
		c := f.controller()
		ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
		defer cancel()
		if _, err := c.createFrom(ctx, clone, cloning, volume.MiB); volume.Code(err) != codes.Aborted || ctx.Err() != nil {
			t.Errorf("got %v, with the caller at %v", err, ctx.Err())
		}
		_, err := c.createFrom(t.Context(), clone, &csi.VolumeContentSource{}, volume.MiB)
		if volume.Code(err) != codes.InvalidArgument || f.clone != volume.Foreign || len(f.snapshots) > 0 {
			t.Errorf("the clone is %q, with the snapshots %v: %v", f.clone, f.snapshots, err)
		}
	})
}

func TestOnlyAFewCopiesRunAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all copies
		var group sync.WaitGroup
		began := time.Now()
		for n := range copiesAtOnce + 1 {
			group.Go(func() {
				_ = all.run(t.Context(), volume.Handle{Name: strconv.Itoa(n)}, func(context.Context) error {
					time.Sleep(time.Minute)
					return nil
				})
			})
		}
		if group.Wait(); time.Since(began) != 2*time.Minute {
			t.Errorf("they took %s", time.Since(began))
		}
	})
}
