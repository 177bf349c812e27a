package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"coven/shared/storage"
)

const (
	// Kubernetes sets this on a claim once it has found no volume to bind it to.
	provisionerAnnotation   = "volume.kubernetes.io/storage-provisioner"
	provisionedByAnnotation = "pv.kubernetes.io/provisioned-by"
	// parametersAnnotation stores the class's parameters, to find a half-created volume if the class changes or is
	// deleted. A claim's owner can edit it, so it is used only to delete such a volume.
	parametersAnnotation = storage.Driver + "/parameters"

	reservedPrefix  = "csi.storage.k8s.io/"
	fsTypeParameter = reservedPrefix + "fstype"
)

func wantsVolume(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Annotations[provisionerAnnotation] == storage.Driver && claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil
}

func isProvisioning(claim *corev1.PersistentVolumeClaim) bool {
	return hasFinalizer(claim, claimFinalizer)
}

func volumeName(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

func (c *controller) syncClaim(ctx context.Context, name cache.ObjectName) error {
	claim, err := c.Client.CoreV1().PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	switch {
	case err != nil:
		return unlessGone(err)
	case wantsVolume(claim) || isProvisioning(claim):
		return c.warn(ctx, claimReference(claim), "ProvisioningFailed", c.provision(ctx, claim))
	case wantsGrowth(claim):
		err = c.warn(ctx, claimReference(claim), "VolumeResizeFailed", c.resize(ctx, claim.DeepCopy()))
	}
	if hasFinalizer(claim, cloneFinalizer) {
		err = cmp.Or(err, c.releaseOriginal(ctx, claim))
	}
	return err
}

// provision creates a claim's volume and its PersistentVolume. If the claim no longer wants one, it deletes any
// half-created volume.
func (c *controller) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	name := volumeName(claim)
	_, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
	switch {
	// A volume that was ever bound may hold data, even if its PersistentVolume is gone.
	case err == nil || claim.Spec.VolumeName == name:
		return c.removeClaimFinalizer(ctx, claim)
	case !apierrors.IsNotFound(err):
		return fmt.Errorf("cannot read PersistentVolume %s: %w", name, err)
	case !wantsVolume(claim):
		return c.abandon(ctx, claim)
	}
	className := claim.Annotations[corev1.BetaStorageClassAnnotation]
	if className == "" && claim.Spec.StorageClassName != nil {
		className = *claim.Spec.StorageClassName
	}
	class, err := c.Client.StorageV1().StorageClasses().Get(ctx, className, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("cannot read StorageClass %q: %w", className, err)
	}
	if isProvisioning(claim) && !maps.Equal(class.Parameters, savedParameters(claim)) {
		// Removing the finalizer changes the claim, which triggers the next pass.
		return c.abandon(ctx, claim)
	}
	var from source
	if err = supported(claim, class); err == nil {
		from, err = c.sourceOf(ctx, claim)
	}
	if err != nil {
		return fmt.Errorf("cannot make a volume: %w", err)
	}
	return c.create(ctx, claim, class, from)
}

func supported(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	switch s := claim.Spec; {
	case class.Provisioner != storage.Driver:
		return fmt.Errorf("StorageClass %s now belongs to %s; make the claim anew", class.Name, class.Provisioner)
	case s.Selector != nil:
		return errors.New("no PersistentVolume matches the claim's selector; make one that does, or make the claim without a selector")
	case s.VolumeAttributesClassName != nil && *s.VolumeAttributesClassName != "":
		return errors.New("VolumeAttributesClasses are not supported; make the claim without one")
	}
	for _, key := range slices.Sorted(maps.Keys(class.Parameters)) {
		if strings.HasPrefix(key, reservedPrefix) && key != fsTypeParameter {
			return fmt.Errorf("parameter %s is not supported; remove it from StorageClass %s", key, class.Name)
		}
	}
	_, err := widest(claim.Spec.AccessModes)
	return err
}

func (c *controller) create(ctx context.Context, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, from source) error {
	claim, err := c.addClaimFinalizer(ctx, claim, class.Parameters)
	if err != nil {
		return err
	}
	made, err := c.driver.CreateVolume(ctx, createRequest(claim, class.Parameters, class.MountOptions, from))
	if err != nil {
		if isRejected(err) {
			// If this fails, the next pass meets the same refusal and tries again.
			_ = c.removeClaimFinalizer(ctx, claim)
		}
		return fmt.Errorf("cannot make a volume: %w", err)
	}
	pv := persistentVolume(claim, class, from, made.GetVolume())
	if _, err := c.Client.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("cannot save PersistentVolume %s: %w", pv.Name, err)
	}
	c.Log.Info("provisioned a volume", "claim", cache.MetaObjectToName(claim).String(), "handle", pv.Spec.CSI.VolumeHandle)
	err = c.removeClaimFinalizer(ctx, claim)
	c.event(ctx, claimReference(claim), corev1.EventTypeNormal, "ProvisioningSucceeded", "Made volume "+pv.Name)
	return err
}

// abandon deletes a volume that may be half created. The only way to learn its handle in CSI is to call CreateVolume again.
func (c *controller) abandon(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	var from source
	if _, _, has := dataSource(claim); has {
		// The source may be gone. With an empty source, the driver deletes an unfinished copy and returns an error.
		// If the copy is finished, it returns the handle.
		from.content = &csi.VolumeContentSource{}
	}
	made, err := c.driver.CreateVolume(ctx, createRequest(claim, savedParameters(claim), nil, from))
	if isRejected(err) {
		return c.removeClaimFinalizer(ctx, claim)
	}
	handle := made.GetVolume().GetVolumeId()
	if err == nil {
		_, err = c.driver.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: handle})
	}
	if err != nil {
		return fmt.Errorf("cannot delete the claim's half-made volume: %w", err)
	}
	c.Log.Info("deleted a half-made volume", "claim", cache.MetaObjectToName(claim).String(), "handle", handle)
	return c.removeClaimFinalizer(ctx, claim)
}

func (c *controller) addClaimFinalizer(ctx context.Context, claim *corev1.PersistentVolumeClaim, parameters map[string]string) (*corev1.PersistentVolumeClaim, error) {
	if isProvisioning(claim) {
		return claim, nil
	}
	note, err := json.Marshal(parameters)
	if err != nil {
		return nil, fmt.Errorf("cannot note the class's parameters: %w", err)
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, parametersAnnotation, string(note))
	claim.Finalizers = append(claim.Finalizers, claimFinalizer)
	if claim, err = c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{}); err != nil {
		return nil, fmt.Errorf("cannot put a finalizer on the claim: %w", err)
	}
	return claim, nil
}

func (c *controller) removeClaimFinalizer(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if !isProvisioning(claim) {
		return nil
	}
	dropFinalizer(claim, claimFinalizer)
	delete(claim.Annotations, parametersAnnotation)
	if _, err := c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{}); unlessGone(err) != nil {
		return fmt.Errorf("cannot take the finalizer off the claim: %w", err)
	}
	return nil
}

// savedParameters reads parametersAnnotation. If that is damaged it returns nil, which means the driver's defaults.
func savedParameters(claim *corev1.PersistentVolumeClaim) (parameters map[string]string) {
	_ = json.Unmarshal([]byte(claim.Annotations[parametersAnnotation]), &parameters)
	return parameters
}

func createRequest(claim *corev1.PersistentVolumeClaim, parameters map[string]string, mountOptions []string, from source) *csi.CreateVolumeRequest {
	request := &csi.CreateVolumeRequest{
		Name:                volumeName(claim),
		CapacityRange:       &csi.CapacityRange{RequiredBytes: claim.Spec.Resources.Requests.Storage().Value()},
		Parameters:          maps.Clone(parameters),
		VolumeContentSource: from.content,
	}
	delete(request.Parameters, fsTypeParameter)
	for _, access := range claim.Spec.AccessModes {
		request.VolumeCapabilities = append(request.VolumeCapabilities, capability(access, isBlock(claim.Spec.VolumeMode), cmp.Or(from.fsType, parameters[fsTypeParameter]), mountOptions))
	}
	return request
}

func persistentVolume(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, from source, v *csi.Volume) *corev1.PersistentVolume {
	volume := &corev1.CSIPersistentVolumeSource{Driver: storage.Driver, VolumeHandle: v.GetVolumeId(), VolumeAttributes: v.GetVolumeContext()}
	if !isBlock(claim.Spec.VolumeMode) {
		volume.FSType = cmp.Or(from.fsType, class.Parameters[fsTypeParameter])
	}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name:        volumeName(claim),
			Annotations: map[string]string{provisionedByAnnotation: storage.Driver},
			Finalizers:  []string{volumeFinalizer},
		},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: volume},
			// A driver that does not know the size answers zero.
			Capacity:                      sized(cmp.Or(v.GetCapacityBytes(), claim.Spec.Resources.Requests.Storage().Value())),
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			ClaimRef:                      new(claimReference(claim)),
			StorageClassName:              class.Name,
			MountOptions:                  class.MountOptions,
			PersistentVolumeReclaimPolicy: *cmp.Or(class.ReclaimPolicy, new(corev1.PersistentVolumeReclaimDelete)),
		},
	}
}

func sized(bytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(bytes, resource.BinarySI)}
}
