package checks

import (
	"strings"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	snapshotfake "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/fake"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestASnapshotThatIsNotReadySaysWhy(t *testing.T) {
	for want, status := range map[string]*snapshotv1.VolumeSnapshotStatus{
		"whether snapshot-controller runs": nil,
		"is not ready":                     {},
		"the pool is full":                 {ReadyToUse: new(false), Error: &snapshotv1.VolumeSnapshotError{Message: new("the pool is full")}},
	} {
		api := snapshotfake.NewSimpleClientset(&snapshotv1.VolumeSnapshot{ObjectMeta: metav1.ObjectMeta{Namespace: "test", Name: "data"}, Status: status})
		s := snapshot{source: &volume{in: &workspace{namespace: "test", snapshots: api.SnapshotV1()}, name: "data"}}
		if err := s.awaitReady(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
