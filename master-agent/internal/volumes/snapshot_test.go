package volumes

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	snapshotclient "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"coven/shared/storage"
)

// The tests' snapshot and its content have one name. The claim that is filled from a source has another.
const (
	nightly    = "nightly"
	copyName   = "copy"
	copyVolume = "pvc-2"
)

func (w *world) describe(handle string) (*csi.Snapshot, error) {
	if w.snapshots[handle] == 0 {
		return nil, status.Error(codes.NotFound, "Ceph has no such snapshot or volume")
	}
	return &csi.Snapshot{SnapshotId: handle, SizeBytes: w.snapshots[handle], CreationTime: timestamppb.Now(), ReadyToUse: true}, nil
}

func (w *world) CreateSnapshot(_ context.Context, r *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	handle := storage.SnapshotHandle(r.GetSourceVolumeId(), r.GetName())
	if size := w.images[r.GetSourceVolumeId()]; size > 0 {
		w.snapshots[handle] = size
	}
	made, err := w.describe(handle)
	return &csi.CreateSnapshotResponse{Snapshot: made}, err
}

func (w *world) GetSnapshot(_ context.Context, r *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	found, err := w.describe(r.GetSnapshotId())
	return &csi.GetSnapshotResponse{Snapshot: found}, err
}

func (w *world) DeleteSnapshot(_ context.Context, r *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	delete(w.snapshots, r.GetSnapshotId())
	return &csi.DeleteSnapshotResponse{}, nil
}

func (w *world) contents() snapshotclient.VolumeSnapshotContentInterface {
	return w.snapshotAPI.SnapshotV1().VolumeSnapshotContents()
}

func (w *world) volumeSnapshots() snapshotclient.VolumeSnapshotInterface {
	return w.snapshotAPI.SnapshotV1().VolumeSnapshots("shop")
}

// snapshot makes a VolumeSnapshot of the tests' claim, and its content as upstream's controller would.
func (w *world) snapshot(name string, changes ...func(*snapshotContent)) {
	uid := types.UID(name)
	create(w, w.volumeSnapshots(), &snapshotv1.VolumeSnapshot{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: uid},
		Status:     &snapshotv1.VolumeSnapshotStatus{BoundVolumeSnapshotContentName: &name},
	})
	c := &snapshotContent{ObjectMeta: metav1.ObjectMeta{Name: name, UID: uid + "-content"}, Spec: snapshotv1.VolumeSnapshotContentSpec{
		Driver: storage.Driver, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete, SourceVolumeMode: new(corev1.PersistentVolumeFilesystem),
		VolumeSnapshotRef: corev1.ObjectReference{Namespace: "shop", Name: name, UID: uid},
		Source:            snapshotv1.VolumeSnapshotContentSource{VolumeHandle: new(image)},
	}}
	for _, change := range changes {
		change(c)
	}
	create(w, w.contents(), c)
	w.settle()
}

func adopting(handle string) func(*snapshotContent) {
	return func(c *snapshotContent) {
		c.Spec.Source, c.Finalizers = snapshotv1.VolumeSnapshotContentSource{SnapshotHandle: &handle}, []string{contentFinalizer}
	}
}

func retained(c *snapshotContent) { c.Spec.DeletionPolicy = snapshotv1.VolumeSnapshotContentRetain }

// unsnapshot deletes a content as upstream's controller does for a VolumeSnapshot that is being deleted.
func (w *world) unsnapshot(name string) {
	edit(w, w.contents(), name, func(c *snapshotContent) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, releasedAnnotation, "yes") })
	w.must(w.contents().Delete(ctx, name, metav1.DeleteOptions{}))
	w.settle()
}

// wantSnapshots checks that Ceph and Kubernetes agree.
func (w *world) wantSnapshots(inCeph, inUse int) {
	w.t.Helper()
	n, err := Snapshots(ctx, w.snapshotAPI.SnapshotV1())
	if got := w.now(); err != nil || len(got.snapshots) != inCeph || n != inUse {
		w.t.Errorf("Ceph has %v and %d are in use (%v); want %d and %d; the log is %q", got.snapshots, n, err, inCeph, inUse, got.log)
	}
}

func TestSnapshots(t *testing.T) {
	inWorld(t, "taken and deleted", func(t *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		w.snapshot(nightly)
		if c := find(w, w.contents(), nightly); !isReady(c) || *c.Status.RestoreSize != mebibyte || c.Status.CreationTime == nil {
			t.Errorf("the status is %+v", c.Status)
		}
		if losses, err := Stranded(ctx, w.snapshotAPI.SnapshotV1()); err != nil || len(losses) != 1 || !strings.Contains(losses[0], "shop/nightly") {
			t.Errorf("the losses are %q: %v", losses, err)
		}
		w.unclaim()
		w.wantSnapshots(1, 1)
		w.unsnapshot(nightly)
		w.wantSnapshots(0, 0)
	})
	inWorld(t, "a content that is deleted first waits for its snapshot", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		w.snapshot(nightly)
		w.must(w.contents().Delete(ctx, nightly, metav1.DeleteOptions{}))
		w.settle()
		w.wantSnapshots(1, 1)
		w.must(w.volumeSnapshots().Delete(ctx, nightly, metav1.DeleteOptions{}))
		w.settle()
		w.wantSnapshots(0, 0)
	})
	inWorld(t, "retained and adopted", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		w.snapshot(nightly, retained)
		handle := snapshotHandle(find(w, w.contents(), nightly))
		w.snapshot("shared", adopting(handle))
		w.unsnapshot("shared")
		w.wantEvent("SnapshotDeleteFailed", "VolumeSnapshotContent nightly still refers to it")
		w.wantSnapshots(1, 2)
		w.unsnapshot(nightly)
		w.wantSnapshots(0, 0)

		w.snapshot("kept", retained)
		w.unsnapshot("kept")
		w.wantSnapshots(1, 0)
	})
	inWorld(t, "a failure shows until it is mended", func(t *testing.T, w *world) {
		w.snapshot(nightly)
		if s := find(w, w.contents(), nightly).Status; *s.ReadyToUse || *s.Error.Message != "Ceph has no such snapshot or volume" {
			t.Errorf("the status is %+v", s)
		}
		w.bound(storage.ClassXFS)
		if c := find(w, w.contents(), nightly); !isReady(c) || c.Status.Error != nil {
			t.Errorf("the status is %+v", c.Status)
		}
	})
	inWorld(t, "a lost answer leaks nothing, whatever the policy", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		w.set(func(s *state) { s.lostErr = status.Error(codes.DeadlineExceeded, "slow") })
		w.snapshot(nightly, retained)
		w.wantSnapshots(1, 1)
		w.stop()
		w.unsnapshot(nightly)
		w.replaceLeader()
		w.wantSnapshots(0, 0)
	})
	inWorld(t, "another driver's", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		w.snapshot(nightly, func(c *snapshotContent) { c.Spec.Driver = "other" })
		w.wantSnapshots(0, 0)
	})
}

// fill makes a claim of the default class, from the tests' snapshot or claim.
func (w *world) fill(kind string, changes ...func(*pvc)) {
	from := func(c *pvc) {
		c.Name, c.UID, c.Spec.DataSourceRef = copyName, "2", &corev1.TypedObjectReference{Kind: kind, Name: claimName}
		if kind == snapshotKind.Kind {
			c.Spec.DataSourceRef.APIGroup, c.Spec.DataSourceRef.Name = &snapshotKind.Group, nightly
		}
	}
	w.claim(storage.ClassXFS, append([]func(*pvc){from}, changes...)...)
	w.settle()
}

func TestCopies(t *testing.T) {
	for _, kind := range []string{snapshotKind.Kind, claimKind.Kind} {
		inWorld(t, kind, func(t *testing.T, w *world) {
			w.bound(storage.ClassExt4)
			w.snapshot(nightly)
			w.fill(kind)
			w.wantVolumes(2, 2)
			if from := w.now().created.GetVolumeContentSource(); (from.GetVolume() != nil) != (kind == claimKind.Kind) || from.GetType() == nil {
				t.Errorf("the source was %v", from)
			}
			if fsType := find(w, w.volumes(), copyVolume).Spec.CSI.FSType; fsType != "ext4" {
				t.Errorf("the copy of ext4 is to be mounted as %s", fsType)
			}
		})
	}
	inWorld(t, "the original stays until its clone is bound", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		w.set(func(s *state) { s.driverErr = status.Error(codes.Aborted, "its data is still being copied") })
		w.fill(claimKind.Kind)
		w.wantEvent("ProvisioningFailed", "still being copied")
		w.unclaim()
		w.wantEvent("CloneInProgress", "until its clone copy is bound or deleted")
		w.set(func(s *state) { s.driverErr = nil })
		w.settle()
		w.wantVolumes(2, 2)
		edit(w, w.claims(), copyName, func(c *pvc) { c.Spec.VolumeName = copyVolume })
		w.unclaim()
		w.wantVolumes(1, 1)
	})
}

func TestSourcesThatAreRefused(t *testing.T) {
	block := func(c *pvc) { c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) }
	for want, c := range map[string]struct {
		kind    string
		claim   func(*pvc)
		content func(*snapshotContent)
	}{
		"has another volumeMode":            {kind: claimKind.Kind, claim: block},
		"asks for 1000000; ask for at":      {kind: claimKind.Kind, claim: func(c *pvc) { c.Spec.Resources.Requests = sized(1000) }},
		`"absent" not found`:                {kind: claimKind.Kind, claim: func(c *pvc) { c.Spec.DataSourceRef.Name = "absent" }},
		"is in the namespace bank":          {kind: claimKind.Kind, claim: func(c *pvc) { c.Spec.DataSourceRef.Namespace = new("bank") }},
		"only a volume populator":           {kind: "Tarball"},
		"has the volumeMode Filesystem":     {kind: snapshotKind.Kind, claim: block},
		"belongs to another VolumeSnapshot": {kind: snapshotKind.Kind, content: func(c *snapshotContent) { c.Spec.VolumeSnapshotRef.UID = "other" }},
		"was taken by other":                {kind: snapshotKind.Kind, content: func(c *snapshotContent) { c.Spec.Driver = "other" }},
		"is not ready yet":                  {kind: snapshotKind.Kind, content: adopting("rbd:pool/absent@x")},
	} {
		inWorld(t, want, func(_ *testing.T, w *world) {
			w.bound(storage.ClassXFS)
			w.snapshot(nightly, orNothing(c.content))
			w.fill(c.kind, orNothing(c.claim))
			w.wantEvent("ProvisioningFailed", want)
			w.wantVolumes(1, 1)
		})
	}
	inWorld(t, "a change of mode that is allowed", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		w.snapshot(nightly, func(c *snapshotContent) { c.Annotations = map[string]string{modeChangeAnnotation: "true"} })
		w.fill(snapshotKind.Kind, block)
		w.wantVolumes(2, 2)
	})
}

func orNothing[T any](change func(*T)) func(*T) {
	if change == nil {
		return func(*T) {}
	}
	return change
}

// The leader dies after each number of calls, and all is deleted before the next one starts.
func TestNoCrashLeaksASnapshotOrACopy(t *testing.T) {
	for calls := range 24 {
		for _, kind := range []string{snapshotKind.Kind, claimKind.Kind} {
			inWorld(t, fmt.Sprint(kind, calls), func(_ *testing.T, w *world) {
				w.bound(storage.ClassXFS)
				w.set(func(s *state) { s.budget = calls })
				w.snapshot(nightly)
				w.fill(kind)
				w.stop()
				w.must(w.claims().Delete(ctx, copyName, metav1.DeleteOptions{}))
				w.unsnapshot(nightly)
				w.unclaim()
				w.replaceLeader()
				w.unclaim()
				if find(w, w.volumes(), copyVolume) != nil {
					edit(w, w.volumes(), copyVolume, func(v *pv) { v.Status.Phase = corev1.VolumeReleased })
					w.settle()
				}
				w.wantVolumes(0, 0)
				w.wantSnapshots(0, 0)
			})
		}
	}
}
