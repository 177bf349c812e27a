package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"coven/shared/host"
	"coven/shared/storage"
)

// storageTestsFile is where upstream defines the tests of an external driver. Ginkgo selects by it, which leaves
// the focus to the user.
const storageTestsFile = "storage/external/external.go"

// Driver describes one StorageClass to upstream's tests of an external driver. The fields have upstream's names.
type Driver struct {
	StorageClass  existingClass
	SnapshotClass existingClass
	DriverInfo    driverInfo
}

type existingClass struct{ FromExistingClassName string }

type driverInfo struct {
	Name string
	// TestTags go into the tests' names.
	TestTags           []string
	SupportedSizeRange struct{ Min string }
	// SupportedFsType and SupportedMountOption are sets. The empty type is that of the class.
	SupportedFsType      map[string]struct{}
	SupportedMountOption map[string]struct{}
	Capabilities         capabilities
}

type capabilities struct {
	Persistence         bool `json:"persistence"`
	Block               bool `json:"block"`
	FSGroup             bool `json:"fsGroup"`
	Exec                bool `json:"exec"`
	SnapshotDataSource  bool `json:"snapshotDataSource"`
	PVCDataSource       bool `json:"pvcDataSource"`
	MultiPods           bool `json:"multipods"`
	ReadWriteMany       bool `json:"RWX"`
	ReadOnlyMany        bool `json:"capReadOnlyMany"`
	ReadWriteOncePod    bool `json:"readWriteOncePod"`
	ControllerExpansion bool `json:"controllerExpansion"`
	NodeExpansion       bool `json:"nodeExpansion"`
}

// describeClass gives raw devices to one of the two RBD classes only, since they are the same in both.
func describeClass(class string, snapshots bool) Driver {
	shared := class == storage.ClassCephFS
	d := Driver{StorageClass: existingClass{class}, DriverInfo: driverInfo{
		Name: storage.Driver, TestTags: []string{"[Class: " + class + "]"},
		SupportedFsType: map[string]struct{}{"": {}}, SupportedMountOption: map[string]struct{}{"noatime": {}},
		Capabilities: capabilities{
			Persistence: true, FSGroup: true, Exec: true, PVCDataSource: true, MultiPods: true, ReadWriteOncePod: true, ControllerExpansion: true,
			SnapshotDataSource: snapshots, Block: class == storage.ClassXFS, NodeExpansion: !shared, ReadWriteMany: shared, ReadOnlyMany: shared,
		},
	}}
	d.DriverInfo.SupportedSizeRange.Min = "1Gi"
	if snapshots {
		d.SnapshotClass = existingClass{storage.SnapshotClass}
	}
	return d
}

// FindDrivers describes Ceph's StorageClasses. It leaves out snapshots if the cluster has no class for them.
func FindDrivers(ctx context.Context, client kubernetes.Interface) (drivers []Driver, err error) {
	path := "/apis/" + snapshotv1.SchemeGroupVersion.String() + "/volumesnapshotclasses/" + storage.SnapshotClass
	missing := client.Discovery().RESTClient().Get().AbsPath(path).Do(ctx).Error()
	if missing != nil && !apierrors.IsNotFound(missing) {
		return nil, fmt.Errorf("cannot read VolumeSnapshotClass %s: %w", storage.SnapshotClass, missing)
	}
	for _, class := range []string{storage.ClassXFS, storage.ClassExt4, storage.ClassCephFS} {
		if _, err := client.StorageV1().StorageClasses().Get(ctx, class, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("the storage tests are for Ceph's volumes, and the cluster has no StorageClass %s; connect a Ceph first", class)
		} else if err != nil {
			return nil, fmt.Errorf("cannot read StorageClass %s: %w", class, err)
		}
		drivers = append(drivers, describeClass(class, missing == nil))
	}
	return drivers, nil
}

func (r Run) driverFile(d Driver) string {
	return filepath.Join(r.Scratch, d.StorageClass.FromExistingClassName+".json")
}

func (r Run) writeDrivers() (err error) {
	for _, d := range r.Drivers {
		data, bad := json.Marshal(d)
		err = errors.Join(err, bad, host.Public(r.driverFile(d), data).Write())
	}
	return err
}
