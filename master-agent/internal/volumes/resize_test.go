package volumes

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"coven/shared/storage"
)

func (w *world) request(bytes int64) {
	edit(w, w.claims(), claimName, func(c *pvc) { c.Spec.Resources.Requests = sized(bytes) })
	w.settle()
}

func (w *world) wantSizes(want string) {
	w.t.Helper()
	s := find(w, w.claims(), claimName).Status
	var conditions []corev1.PersistentVolumeClaimConditionType
	for _, c := range s.Conditions {
		conditions = append(conditions, c.Type)
	}
	got := fmt.Sprintf("volume %s, allocated %s, claim %s, %q %s", find(w, w.volumes(), pvName).Spec.Capacity.Storage(),
		s.AllocatedResources.Storage(), s.Capacity.Storage(), s.AllocatedResourceStatuses[corev1.ResourceStorage], conditions)
	if got != want {
		w.t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestResize(t *testing.T) {
	const pending = `volume 2Mi, allocated 2Mi, claim 1Mi, "NodeResizePending" [FileSystemResizePending]`
	inWorld(t, "twice, by turns with the kubelet", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		w.request(2_000_000)
		w.wantSizes(pending)
		w.wantEvent("FileSystemResizeRequired", "2Mi")
		w.request(3 * mebibyte)
		w.wantSizes(pending)
		edit(w, w.claims(), claimName, func(c *pvc) {
			c.Status.Capacity, c.Status.AllocatedResourceStatuses, c.Status.Conditions = c.Status.AllocatedResources, nil, nil
		})
		w.settle()
		w.wantSizes(`volume 3Mi, allocated 3Mi, claim 2Mi, "NodeResizePending" [FileSystemResizePending]`)
	})
	inWorld(t, "without the node", func(t *testing.T, w *world) {
		w.bound(storage.ClassCephFS)
		w.request(2_000_000)
		w.wantSizes(`volume 2Mi, allocated 2Mi, claim 2Mi, "" []`)
		if find(w, w.claims(), claimName).Annotations[noNodeExpansionAnnotation] == "" {
			t.Error("the kubelets are not told")
		}
	})
	inWorld(t, "refused, and then lowered", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		w.set(func(s *state) { s.driverErr = status.Error(codes.OutOfRange, "too large") })
		w.request(1 << 50)
		w.wantSizes(`volume 1Mi, allocated 1Pi, claim 1Mi, "ControllerResizeInfeasible" [Resizing ControllerResizeError]`)
		w.wantEvent("VolumeResizeFailed", "too large")
		w.stop()
		w.set(func(s *state) { s.driverErr = nil })
		w.request(2 * mebibyte)
		w.replaceLeader()
		w.wantSizes(pending)
	})
	for calls := range 8 {
		inWorld(t, fmt.Sprint("the leader dies ", calls), func(_ *testing.T, w *world) {
			w.bound(storage.ClassXFS)
			w.set(func(s *state) { s.budget = calls })
			w.request(2_000_000)
			w.replaceLeader()
			w.wantSizes(pending)
		})
	}
}
