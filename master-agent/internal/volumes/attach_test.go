package volumes

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	"coven/shared/storage"
)

func (w *world) addNodes() {
	for _, name := range []string{"a", "b"} {
		create(w, w.api.CoreV1().Nodes(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		})
	}
}

// These happen to node a.
func (w *world) editNode(change func(*corev1.Node)) { edit(w, w.api.CoreV1().Nodes(), "a", change) }

func (w *world) taint() {
	w.editNode(func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} })
}

func (w *world) silence() {
	w.editNode(func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown })
}

func (w *world) mount() {
	w.editNode(func(n *corev1.Node) {
		n.Status.VolumesInUse = []corev1.UniqueVolumeName{"kubernetes.io/csi/ceph.csi.coven^" + image}
	})
}

func (w *world) deleteNode() { w.must(w.api.CoreV1().Nodes().Delete(ctx, "a", metav1.DeleteOptions{})) }

func (w *world) static(name, handle string, mode corev1.PersistentVolumeAccessMode) {
	create(w, w.volumes(), &pv{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		AccessModes:            []corev1.PersistentVolumeAccessMode{mode},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: storage.Driver, VolumeHandle: handle}},
	}})
}

func attachment(volume, node string) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: volume + "-" + node},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: storage.Driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume}},
	}
}

func (w *world) attach(volume string, nodes ...string) {
	for _, node := range nodes {
		create(w, w.api.StorageV1().VolumeAttachments(), attachment(volume, node))
	}
	w.settle()
}

func (w *world) detach(volume, node string) {
	w.must(w.api.StorageV1().VolumeAttachments().Delete(ctx, volume+"-"+node, metav1.DeleteOptions{}))
	w.settle()
}

// standing is "gone", "attached", or an error of the attachment's.
func (w *world) standing(volume, node string) string {
	switch a := find(w, w.api.StorageV1().VolumeAttachments(), volume+"-"+node); {
	case a == nil:
		return "gone"
	case a.Status.DetachError != nil:
		return a.Status.DetachError.Message
	case a.Status.AttachError != nil:
		return a.Status.AttachError.Message
	case a.Status.Attached && hasFinalizer(a, attachmentFinalizer) && a.Status.AttachmentMetadata["node"] == node:
		return "attached"
	}
	return "waiting"
}

func (w *world) wantStanding(volume, node, want string) {
	w.t.Helper()
	if got := w.standing(volume, node); !strings.Contains(got, want) {
		w.t.Errorf("%s on %s: got %q, want %q", volume, node, got, want)
	}
}

func withVolume(t *testing.T, name string, test func(*testing.T, *world)) {
	inWorld(t, name, func(t *testing.T, w *world) {
		w.addNodes()
		w.static("v", image, corev1.ReadWriteOnce)
		test(t, w)
	})
}

func TestAttachRefusals(t *testing.T) {
	for cause, fault := range map[string]func(*world){
		"out of service": (*world).taint,
		"not found":      (*world).deleteNode,
		"fenced":         func(w *world) { w.set(func(s *state) { s.fenced["a"] = nil }) },
		"no such image": func(w *world) {
			w.set(func(s *state) { s.driverErr = status.Error(codes.NotFound, "no such image"+strings.Repeat("é", 2000)) })
		},
	} {
		withVolume(t, cause, func(t *testing.T, w *world) {
			fault(w)
			w.attach("v", "a")
			if w.wantStanding("v", "a", cause); len(w.standing("v", "a")) > 1024 {
				t.Error("the API refuses so long an error")
			}
			w.detach("v", "a")
			w.wantStanding("v", "a", "gone")
		})
	}
}

func TestSecondNode(t *testing.T) {
	const once, many, readers = corev1.ReadWriteOnce, corev1.ReadWriteMany, corev1.ReadOnlyMany
	for _, test := range []struct {
		handle        string
		first, second corev1.PersistentVolumeAccessMode
		want          string
	}{
		{image, once, once, "node a has it"},
		{image, once, readers, "node a has it"},
		{image, many, many, "node a has it"},
		{"cephfs:fs/x", many, readers, "attached"},
		{"cephfs:fs/x", many, many, "attached"},
		{"cephfs:fs/x", once, many, "node a has it"},
		{"cephfs:fs/x", many, once, "node a has it"},
	} {
		inWorld(t, fmt.Sprint(test), func(_ *testing.T, w *world) {
			w.addNodes()
			w.static("first", test.handle, test.first)
			w.static("second", test.handle, test.second)
			w.attach("first", "a")
			w.must(w.volumes().Delete(ctx, "first", metav1.DeleteOptions{}))
			w.attach("second", "b")
			w.wantStanding("second", "b", test.want)
			w.detach("first", "a")
			w.wantStanding("second", "b", "attached")
		})
	}
	withVolume(t, "at once", func(t *testing.T, w *world) {
		w.attach("v", "a", "b")
		if a, b := w.standing("v", "a"), w.standing("v", "b"); (a == "attached") == (b == "attached") {
			t.Errorf("got %q and %q", a, b)
		}
	})
	withVolume(t, "by the last leader, between the look and the hold", func(_ *testing.T, w *world) {
		rival := attachment("v", "b")
		rival.Finalizers, rival.Status.Attached = []string{attachmentFinalizer}, true
		race := sync.OnceFunc(func() { create(w, w.api.StorageV1().VolumeAttachments(), rival) })
		w.set(func(s *state) {
			s.before = func(action clienttesting.Action) {
				if action.Matches("update", "volumeattachments") {
					race()
				}
			}
		})
		w.attach("v", "a")
		w.wantStanding("v", "a", "node b has it")
	})
}

func TestDetach(t *testing.T) {
	mount, silence, taint, deleteNode := (*world).mount, (*world).silence, (*world).taint, (*world).deleteNode
	const wait = "kubectl taint node a node.kubernetes.io/out-of-service"
	for name, test := range map[string]struct {
		faults []func(*world)
		want   string
		fenced bool
	}{
		"unmounted":                  {nil, "gone", false},
		"unmounted, silent":          {[]func(*world){silence}, "gone", false},
		"unmounted, tainted":         {[]func(*world){taint}, "gone", false},
		"unmounted, tainted, silent": {[]func(*world){taint, silence}, "gone", true},
		"mounted":                    {[]func(*world){mount}, wait, false},
		"mounted, silent":            {[]func(*world){mount, silence}, wait, false},
		"mounted, tainted":           {[]func(*world){mount, taint}, "gone", true},
		"node gone":                  {[]func(*world){deleteNode}, "gone", true},
	} {
		withVolume(t, name, func(t *testing.T, w *world) {
			w.static("other", "cephfs:fs/x", corev1.ReadWriteMany)
			w.static("elsewhere", "rbd:pool/y", corev1.ReadWriteOnce)
			w.attach("v", "a")
			w.attach("other", "a")
			w.attach("elsewhere", "b")
			if got, err := Attached(ctx, w.api, "a"); err != nil || !slices.Equal(got, []string{"other", "v"}) {
				t.Errorf("node a has %q, %v", got, err)
			}
			for _, fault := range test.faults {
				fault(w)
			}
			w.detach("v", "a")
			w.wantStanding("v", "a", test.want)
			if handles, fenced := w.now().fenced["a"]; fenced != test.fenced || fenced && !slices.Equal(handles, []string{"cephfs:fs/x", image}) {
				t.Errorf("fenced: %t, with %q", fenced, handles)
			}
		})
	}
}

func TestVolumeMovesOnlyBehindAFence(t *testing.T) {
	withVolume(t, "lost node", func(_ *testing.T, w *world) {
		w.attach("v", "a")
		w.mount()
		w.silence()
		w.set(func(s *state) { s.fenceErr = errors.New("no monitor answers") })
		w.detach("v", "a")
		w.attach("v", "b")
		w.wantStanding("v", "b", "node a has it")
		w.taint()
		w.settle()
		w.wantStanding("v", "a", "no monitor answers")
		w.wantStanding("v", "b", "node a has it")
		w.set(func(s *state) { s.fenceErr = nil })
		w.settle()
		w.wantStanding("v", "a", "gone")
		w.wantStanding("v", "b", "attached")
	})
}

func TestAnAttachmentThatNeverHeldGoesWithItsVolume(t *testing.T) {
	withVolume(t, "fenced", func(_ *testing.T, w *world) {
		w.set(func(s *state) { s.fenced["a"] = nil })
		w.attach("v", "a")
		w.wantStanding("v", "a", "fenced")
		w.must(w.volumes().Delete(ctx, "v", metav1.DeleteOptions{}))
		w.settle()
		w.wantStanding("v", "a", "gone")
	})
}
