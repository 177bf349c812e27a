package checks

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"coven/shared/storage"
)

const storageCheckCount = 7

var (
	claimResource  = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")
	volumeResource = corev1.SchemeGroupVersion.WithResource("persistentvolumes")
)

// disks is the cluster's storage, and its faults.
type disks struct {
	sync.Mutex
	sums  map[string]string
	grown bool

	// unbound is a claim that gets no volume.
	unbound string
	// local gives each node its own copy of a volume.
	local, fixedSize, undeletable bool
}

func newStorageCluster(t *testing.T, size int) *cluster {
	c := newCluster(t, size)
	c.config.Storage, c.disks.sums = true, map[string]string{}
	for i := range size {
		c.add(&storagev1.CSINode{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("n%d", i)},
			Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: storage.Driver}}},
		})
	}
	c.PrependReactor("delete", claimResource.Resource, func(action clienttesting.Action) (bool, runtime.Object, error) {
		if c.disks.undeletable {
			return false, nil, nil
		}
		return false, nil, c.Tracker().Delete(volumeResource, "", "pv-"+action.(clienttesting.DeleteAction).GetName())
	})
	// The kubelet finishes the growth only when the pod changes.
	c.PrependReactor("patch", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		object, err := c.Tracker().Get(claimResource, action.GetNamespace(), "grow")
		if err != nil {
			return true, nil, err
		}
		claim := object.(*corev1.PersistentVolumeClaim)
		claim.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: corev1.PersistentVolumeClaimNodeResizePending}
		if action.GetResource().Resource == "pods" {
			c.disks.Lock()
			defer c.disks.Unlock()
			c.disks.grown = !c.disks.fixedSize
			claim.Status = corev1.PersistentVolumeClaimStatus{Capacity: claim.Spec.Resources.Requests}
		}
		return false, nil, c.Tracker().Update(claimResource, claim, claim.Namespace)
	})
	return c
}

func (c *cluster) bind(claim *corev1.PersistentVolumeClaim) {
	if claim.Name == c.disks.unbound {
		return
	}
	claim.Spec.VolumeName = "pv-" + claim.Name
	claim.Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(volumeSize, resource.BinarySI)}
	c.add(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}})
}

func (c *cluster) onDisk(p pod, args []string) (string, error) {
	d := &c.disks
	d.Lock()
	defer d.Unlock()
	file := args[1]
	if d.local {
		file += " on " + p.node.name
	}
	switch args[0] {
	case "write":
		d.sums[file] = rand.Text()
	case "space":
		if d.grown {
			return fmt.Sprintln(grownSize), nil
		}
		return fmt.Sprintln(volumeSize), nil
	case "sum":
	default:
		return "", errors.New("unknown command")
	}
	return d.sums[file] + "\n", nil
}

func TestHealthyStoragePasses(t *testing.T) {
	for _, size := range []int{1, 3} {
		synctest.Test(t, func(t *testing.T) {
			c := newStorageCluster(t, size)
			var lines []string
			c.config.Log = func(line string) { lines = append(lines, line) }
			report := c.check(t.Context())
			if passed, _, _ := report.Counts(); report.Err() != nil || passed != 14+storageCheckCount {
				t.Errorf("%d nodes: %d passed: %v", size, passed, report.Err())
			}
			if !slices.Contains(lines, "storage-move: 0.0s from claim to running pod") {
				t.Errorf("the progress is %q", lines)
			}
			if left := c.leftovers(); left != nil {
				t.Errorf("%d nodes: left %q", size, left)
			}
		})
	}
}

func TestStorageFaultsAreNamed(t *testing.T) {
	for _, test := range []struct {
		name          string
		fault         func(*cluster)
		failed, cause string
	}{
		{"no driver", func(c *cluster) {
			c.addNode("n3", corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue})
		}, "storage-driver", "has not registered on node n3"},
		{"no volume", func(c *cluster) {
			c.disks.unbound = "ext4"
			c.PrependReactor("list", "events", func(clienttesting.Action) (bool, runtime.Object, error) {
				return true, &corev1.EventList{Items: []corev1.Event{
					{InvolvedObject: corev1.ObjectReference{Kind: "PersistentVolumeClaim", Name: "ext4"}, Reason: "ProvisioningFailed", Message: "full"},
					{InvolvedObject: corev1.ObjectReference{Kind: "Pod", Name: "ext4-0"}, Reason: "FailedScheduling"},
				}}, nil
			})
		}, "storage-ext4", "claim ext4 has no volume; Events of PersistentVolumeClaim ext4: ProvisioningFailed: full; Events of Pod ext4-0: FailedScheduling"},
		{"data stays on its node", func(c *cluster) { c.disks.local = true }, "storage-move storage-share", "pod move-1 on node n2 reads"},
		{"only the claim grows", func(c *cluster) { c.disks.fixedSize = true }, "storage-grow", "sees 320 MiB"},
		{"leak", func(c *cluster) { c.disks.undeletable = true }, "storage-delete", "PersistentVolume pv-block of the deleted claim block is still there"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newStorageCluster(t, 3)
				test.fault(c)
				report := c.check(t.Context())
				var failed []string
				for _, result := range report.Results {
					if result.Err != nil {
						failed = append(failed, result.Name)
					}
				}
				if strings.Join(failed, " ") != test.failed || !strings.Contains(report.Err().Error(), test.cause) {
					t.Errorf("%q failed: %v", failed, report.Err())
				}
			})
		})
	}
}
