package volumes

import (
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/storage"
)

const (
	// claimFinalizer is on a claim from before CreateVolume is called until its PersistentVolume is saved.
	claimFinalizer = storage.Driver + "/provisioning"
	// volumeFinalizer keeps a PersistentVolume until its reclaim policy is carried out.
	volumeFinalizer = storage.Driver + "/reclaim"
	// attachmentFinalizer is on an attachment for as long as its node may use the volume.
	attachmentFinalizer = storage.Driver + "/attached"
)

func hasFinalizer(o metav1.Object, name string) bool { return slices.Contains(o.GetFinalizers(), name) }

func dropFinalizer(o metav1.Object, name string) {
	o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(f string) bool { return f == name }))
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
