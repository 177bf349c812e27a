package checks

import (
	"context"
	"errors"
	"fmt"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	snapshotclient "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"coven/shared/storage"
)

func connectSnapshots(cluster *rest.Config) (snapshotclient.SnapshotV1Interface, error) {
	config := rest.CopyConfig(cluster)
	config.QPS, config.Burst, config.Timeout = 100, 200, callTimeout
	return snapshotclient.NewForConfig(config)
}

// snapshots take a snapshot of each kind of volume while a pod uses it, and then change the data. A restored
// volume must have the old data, and a clone the new.
func (c *cephChecks) snapshots() (list []check) {
	for _, kind := range []struct{ name, class string }{{"rbd", storage.ClassXFS}, {"cephfs", storage.ClassCephFS}} {
		source := &volume{in: c.in, on: &c.on, name: "snapshot-" + kind.name, class: &kind.class}
		s := &snapshot{source: source}
		restored := &volume{in: c.in, on: &c.on, name: "restore-" + kind.name, class: source.class,
			from: &corev1.TypedLocalObjectReference{APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: source.name}}
		clone := &volume{in: c.in, on: &c.on, name: "clone-" + kind.name, class: source.class,
			from: &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: source.name}}
		list = append(list,
			check{source.check(), []string{"storage-driver", "namespace"},
				source.steps(source.start(1), source.write(1), s.take, s.awaitReady, restored.expect(source), source.write(1), clone.expect(source))},
			check{restored.check(), []string{source.check()}, restored.steps(restored.start(1), restored.read(1))},
			check{clone.check(), []string{source.check()}, clone.steps(clone.start(1), clone.read(1))},
			check{source.check() + "-delete", []string{restored.check(), clone.check()}, inOrder(deleteAll(source, restored, clone), s.delete, s.gone)},
		)
	}
	return list
}

// expect notes that the volume is to have the data that its source has now.
func (v *volume) expect(source *volume) step {
	return func(context.Context) error {
		v.path, v.sum = source.path, source.sum
		return nil
	}
}

// snapshot is a VolumeSnapshot of the default class. It has its source's name.
type snapshot struct {
	source *volume
	// content is the name of its VolumeSnapshotContent.
	content string
}

func (s *snapshot) api() snapshotclient.VolumeSnapshotInterface {
	return s.source.in.snapshots.VolumeSnapshots(s.source.in.namespace)
}

func (s *snapshot) take(ctx context.Context) error {
	name := s.source.name
	_, err := s.api().Create(ctx, &snapshotv1.VolumeSnapshot{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       snapshotv1.VolumeSnapshotSpec{Source: snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: &name}},
	}, metav1.CreateOptions{})
	if unlessExists(err) != nil {
		return fmt.Errorf("cannot create VolumeSnapshot %s: %w", name, err)
	}
	return nil
}

func (s *snapshot) awaitReady(ctx context.Context) error {
	taken, err := s.api().Get(ctx, s.source.name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("cannot read VolumeSnapshot %s: %w", s.source.name, err)
	}
	switch status := taken.Status; {
	case status == nil:
		return fmt.Errorf("VolumeSnapshot %s has no status; see whether snapshot-controller runs", taken.Name)
	case ptr.Deref(status.ReadyToUse, false):
		s.content = ptr.Deref(status.BoundVolumeSnapshotContentName, "")
		return nil
	default:
		cause := ptr.Deref(status.Error, snapshotv1.VolumeSnapshotError{}).Message
		return errors.New(explain("VolumeSnapshot "+taken.Name+" is not ready", ptr.Deref(cause, "")))
	}
}

func (s *snapshot) delete(ctx context.Context) error {
	if err := s.api().Delete(ctx, s.source.name, metav1.DeleteOptions{}); unlessGone(err) != nil {
		return fmt.Errorf("cannot delete VolumeSnapshot %s: %w", s.source.name, err)
	}
	return nil
}

// gone fails until the snapshot is deleted from Ceph, which happens before its content is deleted.
func (s *snapshot) gone(ctx context.Context) error {
	w := s.source.in
	if _, err := w.snapshots.VolumeSnapshotContents().Get(ctx, s.content, metav1.GetOptions{}); err != nil {
		return unlessGone(err)
	}
	return fmt.Errorf("VolumeSnapshotContent %s of the deleted snapshot %s is still there%s",
		s.content, s.source.name, w.recentEvents(ctx, metav1.NamespaceDefault, "VolumeSnapshotContent", s.content))
}
