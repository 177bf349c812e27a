package volumes

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"coven/shared/storage"
)

// Objects are the CSIDriver and the StorageClasses.
func Objects() []runtime.Object {
	driver := &storagev1.CSIDriver{
		TypeMeta:   storageType("CSIDriver"),
		ObjectMeta: metav1.ObjectMeta{Name: storage.Driver},
		Spec: storagev1.CSIDriverSpec{
			AttachRequired:       new(true),
			FSGroupPolicy:        new(storagev1.FileFSGroupPolicy),
			VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent},
		},
	}
	xfs := class(storage.ClassXFS, storage.RBD, "xfs")
	xfs.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
	return []runtime.Object{driver, xfs, class(storage.ClassExt4, storage.RBD, "ext4"), class(storage.ClassCephFS, storage.CephFS, "")}
}

func class(name string, kind storage.Kind, fsType string) *storagev1.StorageClass {
	parameters := map[string]string{storage.KindParameter: string(kind)}
	if fsType != "" {
		parameters[fsTypeParameter] = fsType
	}
	return &storagev1.StorageClass{
		TypeMeta:             storageType("StorageClass"),
		ObjectMeta:           metav1.ObjectMeta{Name: name},
		Provisioner:          storage.Driver,
		Parameters:           parameters,
		AllowVolumeExpansion: new(true),
		ReclaimPolicy:        new(corev1.PersistentVolumeReclaimDelete),
		VolumeBindingMode:    new(storagev1.VolumeBindingImmediate),
	}
}

func storageType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: storagev1.SchemeGroupVersion.String(), Kind: kind}
}
