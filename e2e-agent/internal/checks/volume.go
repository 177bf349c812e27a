package checks

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	mountPath  = "/data"
	devicePath = "/dev/data"
	dataSize   = 4 << 20
	// volumeGroup is not the image's group, so only fsGroup lets a pod write.
	volumeGroup = 2000
)

// volume is a claim and the pods that use it. A "side", 0 or 1, picks one of two nodes and the pod on it.
type volume struct {
	in *workspace
	// on has the node of each side, once the checks that the volume needs have passed.
	on   *[2]node
	name string
	// class is nil for the default.
	class         *string
	block, shared bool
	// from is the snapshot or the claim that it is filled from, if any.
	from *corev1.TypedLocalObjectReference

	claimed time.Time
	// bound is the name of the PersistentVolume.
	bound string
	// path and sum are those of the data that was last written.
	path, sum string
}

func (v *volume) check() string { return "storage-" + v.name }

func (v *volume) pod(side int) pod {
	return pod{namespace: v.in.namespace, name: fmt.Sprintf("%s-%d", v.name, side), node: v.on[side]}
}

func (v *volume) pods() typedcorev1.PodInterface { return v.in.client.CoreV1().Pods(v.in.namespace) }

func (v *volume) claims() typedcorev1.PersistentVolumeClaimInterface {
	return v.in.client.CoreV1().PersistentVolumeClaims(v.in.namespace)
}

// steps returns a try function that creates the claim, runs the steps, and adds Events to any error.
func (v *volume) steps(steps ...step) step {
	try := inOrder(v.claim, inOrder(steps...))
	return func(ctx context.Context) error {
		err := try(ctx)
		if err == nil {
			return nil
		}
		w := v.in
		return fmt.Errorf("%w%s%s%s", err, w.recentEvents(ctx, w.namespace, "PersistentVolumeClaim", v.name),
			w.recentEvents(ctx, w.namespace, "Pod", v.pod(0).name), w.recentEvents(ctx, w.namespace, "Pod", v.pod(1).name))
	}
}

func (v *volume) claim(ctx context.Context) error {
	spec := corev1.PersistentVolumeClaimSpec{
		StorageClassName: v.class,
		DataSource:       v.from,
		AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(volumeSize, resource.BinarySI)}},
	}
	if v.shared {
		spec.AccessModes[0] = corev1.ReadWriteMany
	}
	if v.block {
		spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	}
	v.claimed = time.Now()
	if _, err := v.claims().Create(ctx, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: v.name}, Spec: spec}, metav1.CreateOptions{}); unlessExists(err) != nil {
		return fmt.Errorf("cannot create claim %s: %w", v.name, err)
	}
	return nil
}

// start runs the pods of some sides.
func (v *volume) start(sides ...int) step {
	return func(ctx context.Context) error {
		var errs []error
		for _, side := range sides {
			p, err := v.pods().Get(ctx, v.pod(side).name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				p, err = v.pods().Create(ctx, v.manifest(side), metav1.CreateOptions{})
			}
			if err != nil {
				return fmt.Errorf("cannot create pod %s: %w", v.pod(side).name, err)
			}
			if !podReady(*p) {
				errs = append(errs, whyPodNotReady(*p, nil))
			}
		}
		if v.bound != "" {
			return errors.Join(errs...)
		}
		claim, err := v.claims().Get(ctx, v.name, metav1.GetOptions{})
		switch {
		case err != nil:
			return fmt.Errorf("cannot read claim %s: %w", v.name, err)
		case claim.Spec.VolumeName == "":
			return fmt.Errorf("claim %s has no volume", v.name)
		case len(errs) == 0:
			v.bound = claim.Spec.VolumeName
			v.in.logf("%s: %.1fs from claim to running pod", v.check(), time.Since(v.claimed).Seconds())
		}
		return errors.Join(errs...)
	}
}

// manifest leaves the pod to the scheduler, which waits for the claim as it does for users.
func (v *volume) manifest(side int) *corev1.Pod {
	want, template := v.pod(side), v.in.template(v.name)
	p := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	p.Name = want.name
	onNode := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{want.node.name}}
	p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{onNode}}},
	}}}
	p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: v.name}}}}
	security, container := p.Spec.SecurityContext, &p.Spec.Containers[0]
	if v.block {
		// fsGroup does not apply to a device, and containerd leaves it to root.
		security.RunAsNonRoot, security.RunAsUser = nil, new(int64(0))
		container.VolumeDevices = []corev1.VolumeDevice{{Name: "data", DevicePath: devicePath}}
	} else {
		security.FSGroup = new(int64(volumeGroup))
		container.VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: mountPath}}
	}
	return p
}

func (v *volume) stop(side int) step {
	return inOrder(func(ctx context.Context) error { return v.deletePod(ctx, side) }, func(ctx context.Context) error {
		p := v.pod(side)
		if _, err := v.pods().Get(ctx, p.name, metav1.GetOptions{}); err != nil {
			return unlessGone(err)
		}
		return fmt.Errorf("pod %s on node %s has not stopped", p.name, p.node.name)
	})
}

func (v *volume) deletePod(ctx context.Context, side int) error {
	if err := v.pods().Delete(ctx, v.pod(side).name, metav1.DeleteOptions{}); unlessGone(err) != nil {
		return fmt.Errorf("cannot delete pod %s: %w", v.pod(side).name, err)
	}
	return nil
}

func (v *volume) exec(ctx context.Context, side int, args ...string) (string, error) {
	p := v.pod(side)
	output, err := v.in.remote.exec(ctx, p, "", args...)
	if err != nil {
		return "", fmt.Errorf("pod %s on node %s: %w", p.name, p.node.name, err)
	}
	return strings.TrimSpace(output), nil
}

func (v *volume) write(side int) step {
	return func(ctx context.Context) (err error) {
		if v.path = mountPath + "/" + v.pod(side).name; v.block {
			v.path = devicePath
		}
		if v.sum, err = v.exec(ctx, side, "write", v.path, strconv.Itoa(dataSize)); err == nil && v.sum == "" {
			err = fmt.Errorf("pod %s gave no checksum of what it wrote", v.pod(side).name)
		}
		return err
	}
}

// read checks the data that was last written. A mismatch is final, even if a later read would be right.
func (v *volume) read(side int) step {
	var wrong error
	return func(ctx context.Context) error {
		if wrong != nil {
			return wrong
		}
		sum, err := v.exec(ctx, side, "sum", v.path, strconv.Itoa(dataSize))
		if err != nil {
			return err
		}
		if p := v.pod(side); sum != v.sum {
			wrong = fmt.Errorf("%s was written with checksum %.12s, and pod %s on node %s reads %.12q", v.path, v.sum, p.name, p.node.name, sum)
		}
		return wrong
	}
}

func (v *volume) space(ctx context.Context, side int) (int64, error) {
	output, err := v.exec(ctx, side, "space", mountPath)
	if err != nil {
		return 0, err
	}
	bytes, err := strconv.ParseInt(output, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("pod %s gave %.60q as its volume's size", v.pod(side).name, output)
	}
	return bytes, nil
}

func (v *volume) delete(ctx context.Context) error {
	if err := v.claims().Delete(ctx, v.name, metav1.DeleteOptions{}); unlessGone(err) != nil {
		return fmt.Errorf("cannot delete claim %s: %w", v.name, err)
	}
	return errors.Join(v.deletePod(ctx, 0), v.deletePod(ctx, 1))
}

// gone fails until the volume's data is deleted, which happens before its PersistentVolume is deleted.
func (v *volume) gone(ctx context.Context) error {
	pv, err := v.in.client.CoreV1().PersistentVolumes().Get(ctx, v.bound, metav1.GetOptions{})
	if err != nil {
		return unlessGone(err)
	}
	return fmt.Errorf("PersistentVolume %s of the deleted claim %s is still there, and %s%s",
		pv.Name, v.name, pv.Status.Phase, v.in.recentEvents(ctx, metav1.NamespaceDefault, "PersistentVolume", pv.Name))
}
