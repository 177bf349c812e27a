package volumes

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"coven/shared/storage"
)

// The tests' one claim, and what is made for it.
const (
	claimName = "data"
	pvName    = "pvc-1"
	image     = "rbd:pool/pvc-1"
)

type (
	pvc = corev1.PersistentVolumeClaim
	pv  = corev1.PersistentVolume
)

func (w *world) claims() typedcorev1.PersistentVolumeClaimInterface {
	return w.api.CoreV1().PersistentVolumeClaims("shop")
}

func (w *world) volumes() typedcorev1.PersistentVolumeInterface {
	return w.api.CoreV1().PersistentVolumes()
}

func (w *world) claim(class string, changes ...func(*pvc)) {
	claim := &pvc{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: claimName, UID: "1", Annotations: map[string]string{provisionerAnnotation: storage.Driver}},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{Requests: sized(1_000_000)},
		},
	}
	for _, change := range changes {
		change(claim)
	}
	create(w, w.claims(), claim)
}

// bound makes a claim, and binds it as the controller manager would.
func (w *world) bound(class string) {
	w.claim(class)
	w.settle()
	edit(w, w.volumes(), pvName, func(v *pv) { v.Status.Phase = corev1.VolumeBound })
	edit(w, w.claims(), claimName, func(c *pvc) {
		c.Spec.VolumeName, c.Status.Phase, c.Status.Capacity = pvName, corev1.ClaimBound, sized(mebibyte)
	})
}

// unclaim deletes the claim, and releases its volume as the controller manager would.
func (w *world) unclaim() {
	w.must(unlessGone(w.claims().Delete(ctx, claimName, metav1.DeleteOptions{})))
	w.settle()
	if find(w, w.claims(), claimName) == nil && find(w, w.volumes(), pvName) != nil {
		edit(w, w.volumes(), pvName, func(v *pv) { v.Status.Phase = corev1.VolumeReleased })
		w.settle()
	}
}

func (w *world) replaceLeader() {
	w.stop()
	w.set(func(s *state) { s.budget, s.lostErr = -1, nil })
	w.lead()
	w.settle()
}

func TestProvision(t *testing.T) {
	inWorld(t, "file system", func(t *testing.T, w *world) {
		edit(w, w.api.StorageV1().StorageClasses(), storage.ClassXFS, func(c *storagev1.StorageClass) { c.MountOptions = []string{"noatime"} })
		w.bound(storage.ClassXFS)
		w.settle()
		s, v := w.now(), find(w, w.volumes(), pvName).Spec
		use := s.created.GetVolumeCapabilities()[0]
		if use.GetAccessMode().GetMode() != csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER || use.GetMount().GetFsType() != "xfs" ||
			len(use.GetMount().GetMountFlags()) != 1 || len(s.created.GetParameters()) != 1 {
			t.Errorf("asked for %v", s.created)
		}
		if v.CSI.VolumeHandle != image || v.CSI.FSType != "xfs" || v.Capacity.Storage().String() != "1Mi" || v.ClaimRef.UID != "1" || len(v.MountOptions) != 1 {
			t.Errorf("made %v", v)
		}
		if claim := find(w, w.claims(), claimName); isProvisioning(claim) || len(s.log) != 1 {
			t.Errorf("the finalizers are %q, and the log is %q", claim.Finalizers, s.log)
		}
		w.wantVolumes(1, 1)
		w.unclaim()
		w.wantVolumes(0, 0)
		if log := w.now().log; len(log) != 2 {
			t.Errorf("the log is %q", log)
		}
	})
	inWorld(t, "block", func(t *testing.T, w *world) {
		w.claim(storage.ClassXFS, func(c *pvc) {
			c.Spec.VolumeMode, c.Spec.AccessModes[0] = new(corev1.PersistentVolumeBlock), corev1.ReadWriteOncePod
		})
		w.settle()
		use, v := w.now().created.GetVolumeCapabilities()[0], find(w, w.volumes(), pvName).Spec
		if use.GetBlock() == nil || use.GetAccessMode().GetMode() != csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER || !isBlock(v.VolumeMode) || v.CSI.FSType != "" {
			t.Errorf("asked for %v, and made %v", use, v)
		}
	})
	inWorld(t, "another driver's", func(_ *testing.T, w *world) {
		w.claim(storage.ClassXFS, func(c *pvc) { c.Annotations[provisionerAnnotation] = "other" })
		w.settle()
		w.wantVolumes(0, 0)
	})
	inWorld(t, "long outage", func(t *testing.T, w *world) {
		w.set(func(s *state) { s.driverErr = status.Error(codes.ResourceExhausted, "the pool is full") })
		w.claim(storage.ClassXFS)
		time.Sleep(time.Hour)
		w.wantEvent("ProvisioningFailed", "cannot make a volume: the pool is full")
		w.wantVolumes(0, 1)
		w.set(func(s *state) { s.driverErr = nil })
		w.settle()
		w.wantVolumes(1, 1)
		if log := w.now().log; len(log) != 2 {
			t.Errorf("the log is %q", log)
		}
	})
	inWorld(t, "no file system", func(_ *testing.T, w *world) {
		w.set(func(s *state) { s.driverErr = status.Error(codes.NotFound, "Ceph has no file system") })
		w.claim(storage.ClassCephFS)
		w.settle()
		w.wantEvent("ProvisioningFailed", "no file system")
		w.unclaim()
		w.wantVolumes(0, 0)
	})
	inWorld(t, "API away at the start", func(_ *testing.T, w *world) {
		w.stop()
		w.set(func(s *state) { s.budget = 0 })
		w.lead()
		w.claim(storage.ClassXFS)
		time.Sleep(time.Hour)
		w.set(func(s *state) { s.budget = -1 })
		w.settle()
		w.wantVolumes(1, 1)
	})
}

func TestRefusals(t *testing.T) {
	for cause, change := range map[string]func(*pvc){
		"selector":     func(c *pvc) { c.Spec.Selector = &metav1.LabelSelector{} },
		"access mode":  func(c *pvc) { c.Spec.AccessModes = append(c.Spec.AccessModes, corev1.ReadOnlyMany) },
		"not found":    func(c *pvc) { c.Spec.StorageClassName = new("missing") },
		"unknown type": func(c *pvc) { c.Spec.StorageClassName = new("odd") },
	} {
		inWorld(t, cause, func(t *testing.T, w *world) {
			create(w, w.api.StorageV1().StorageClasses(), class("odd", "tape", ""))
			w.claim(storage.ClassXFS, change)
			w.settle()
			w.wantEvent("ProvisioningFailed", cause)
			w.wantVolumes(0, 0)
			if w.unclaim(); find(w, w.claims(), claimName) != nil {
				t.Error("the claim cannot be deleted")
			}
		})
	}
}

func TestLeaderDiesAtAnyPoint(t *testing.T) {
	for calls := range 12 {
		inWorld(t, fmt.Sprint("provisioning ", calls), func(t *testing.T, w *world) {
			w.settle()
			w.set(func(s *state) { s.budget = calls })
			w.claim(storage.ClassXFS)
			w.settle()
			w.replaceLeader()
			if w.wantVolumes(1, 1); isProvisioning(find(w, w.claims(), claimName)) {
				t.Error("the claim is still held")
			}
		})
		inWorld(t, fmt.Sprint("provisioning for a claim and class that go ", calls), func(_ *testing.T, w *world) {
			w.settle()
			w.set(func(s *state) { s.budget = calls })
			w.claim(storage.ClassCephFS)
			w.settle()
			w.set(func(s *state) { s.budget = 0 })
			w.must(w.api.StorageV1().StorageClasses().Delete(ctx, storage.ClassCephFS, metav1.DeleteOptions{}))
			w.unclaim()
			w.replaceLeader()
			w.unclaim()
			w.wantVolumes(0, 0)
		})
		inWorld(t, fmt.Sprint("deleting ", calls), func(_ *testing.T, w *world) {
			w.bound(storage.ClassXFS)
			w.set(func(s *state) { s.budget = calls })
			w.unclaim()
			w.replaceLeader()
			w.wantVolumes(0, 0)
		})
	}
}

func TestHalfMadeVolume(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*world)
		left   int
	}{
		"claim deleted":   {func(w *world) { w.unclaim() }, 0},
		"bound elsewhere": {func(w *world) { edit(w, w.claims(), claimName, func(c *pvc) { c.Spec.VolumeName = "static" }) }, 0},
		"class changed": {func(w *world) {
			edit(w, w.api.StorageV1().StorageClasses(), storage.ClassXFS, func(c *storagev1.StorageClass) { c.Parameters[storage.KindParameter] = "cephfs" })
		}, 1},
	} {
		inWorld(t, name, func(_ *testing.T, w *world) {
			w.set(func(s *state) { s.lostErr = status.Error(codes.DeadlineExceeded, "slow") })
			w.claim(storage.ClassXFS)
			w.settle()
			w.wantVolumes(1, 1)
			test.change(w)
			w.replaceLeader()
			w.wantVolumes(test.left, test.left)
		})
	}
}

func TestReclaim(t *testing.T) {
	deleteVolume := func(w *world) {
		w.must(w.volumes().Delete(ctx, pvName, metav1.DeleteOptions{}))
		w.settle()
	}
	inWorld(t, "volume deleted before its claim", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		deleteVolume(w)
		w.wantVolumes(1, 1)
		w.unclaim()
		w.wantVolumes(0, 0)
	})
	for name, change := range map[string]func(*pv){
		"retained": func(v *pv) { v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain },
		"static":   func(v *pv) { v.Annotations, v.Finalizers = nil, nil },
	} {
		inWorld(t, name, func(_ *testing.T, w *world) {
			w.bound(storage.ClassXFS)
			edit(w, w.volumes(), pvName, change)
			w.unclaim()
			w.wantVolumes(1, 1)
			deleteVolume(w)
			w.wantVolumes(1, 0)
		})
	}
	inWorld(t, "stale phase", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		edit(w, w.volumes(), pvName, func(v *pv) { v.Status.Phase = corev1.VolumeReleased })
		w.settle()
		w.wantVolumes(1, 1)
	})
	inWorld(t, "adopted by a second volume", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		w.static("copy", image, corev1.ReadWriteOnce)
		w.unclaim()
		w.wantVolumes(1, 2)
		w.wantEvent("VolumeFailedDelete", "PersistentVolume copy still refers to it")
	})
	inWorld(t, "still attached", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		w.addNodes()
		w.attach(pvName, "a")
		w.unclaim()
		w.wantVolumes(1, 1)
		w.detach(pvName, "a")
		w.wantVolumes(0, 0)
	})
	inWorld(t, "forged finalizer on a lost claim", func(_ *testing.T, w *world) {
		w.bound(storage.ClassXFS)
		edit(w, w.volumes(), pvName, func(v *pv) { v.Finalizers = nil })
		deleteVolume(w)
		edit(w, w.claims(), claimName, func(c *pvc) {
			c.Finalizers, c.Annotations[parametersAnnotation] = []string{claimFinalizer}, `{"type":"rbd"}`
		})
		w.unclaim()
		w.wantVolumes(1, 0)
	})
}

func TestRunFindsALateDriverOnItsSocket(t *testing.T) {
	w := newWorld(t)
	config := w.config()
	config.Socket = filepath.Join(t.TempDir(), "s")
	events, err := w.api.CoreV1().Events("shop").Watch(ctx, metav1.ListOptions{})
	w.must(err)
	defer events.Stop()
	await := func(reason string) {
		for e := range events.ResultChan() {
			if e.Object.(*corev1.Event).Reason == reason {
				return
			}
		}
	}
	w.claim(storage.ClassXFS)
	term, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error)
	go func() { ended <- Run(term, config) }()
	await("ProvisioningFailed")
	w.wantEvent("ProvisioningFailed", "is not answering")
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", config.Socket)
	w.must(err)
	w.serve(listener)
	await("ProvisioningSucceeded")
	stop()
	w.must(<-ended)
	w.wantVolumes(1, 1)
}

func TestOneClassIsTheDefault(t *testing.T) {
	var defaults []string
	for _, o := range Objects() {
		if o.GetObjectKind().GroupVersionKind().Empty() {
			t.Errorf("%v has no kind", o)
		}
		if m := o.(metav1.Object); m.GetAnnotations()["storageclass.kubernetes.io/is-default-class"] == "true" {
			defaults = append(defaults, m.GetName())
		}
	}
	if !slices.Equal(defaults, []string{storage.ClassXFS}) {
		t.Errorf("the defaults are %q", defaults)
	}
}
