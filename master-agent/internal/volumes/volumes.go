// Package volumes does the work of the CSI sidecars for Coven's Ceph driver: it
// provisions, deletes, attaches and resizes volumes, and takes and deletes their snapshots.
//
// It keeps no state. A watch only says which object to look at. Each pass rereads the API, and records there what
// it is about to ask of the driver, so that the next leader can finish the work.
package volumes

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	snapshotclient "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"coven/shared/storage"
)

const (
	// workers is how many objects of each kind are worked on at once.
	workers = 8
	// callTimeout bounds a call to the driver, or a fence. passTimeout leaves time
	// to report that one timed out.
	callTimeout = time.Minute
	passTimeout = 2*callTimeout + 30*time.Second
	firstRetry  = 250 * time.Millisecond
	lastRetry   = 10 * time.Second
	// copyTimeout is short so that long copies leave the workers to other claims. The driver goes on after the call.
	copyTimeout = 8 * time.Second
	// clonePoll is how often a claim that is being cloned is looked at.
	clonePoll = 3 * time.Second
)

// Config is what Run works with. All fields are required, and the functions are
// called from several goroutines at once.
type Config struct {
	Client kubernetes.Interface
	// Snapshots answers NotFound while the cluster lacks their CustomResourceDefinitions.
	Snapshots snapshotclient.SnapshotV1Interface
	// Socket is the path of the driver's controller socket.
	Socket string
	// Log gets one line for each change, and none for a pass that changed nothing.
	Log *slog.Logger
	// Fence returns nil once the lost node can no longer write to Ceph. It is idempotent.
	Fence func(ctx context.Context, node string, handles []string) error
	// Fenced reports whether the node's fence still stands.
	Fenced func(node string) bool
	// Addresses lists those at which a client of Ceph counts as the node's.
	Addresses func(node string) []netip.Addr
}

type controller struct {
	Config
	driver                                 csi.ControllerClient
	claims, volumes, attachments, contents *queue
	// reserveMu lets one attachment at a time reserve a volume.
	reserveMu sync.Mutex
}

// Run works until ctx ends, and has stopped all its goroutines when it returns. It keeps retrying while the driver
// or the API server is down.
func Run(ctx context.Context, c Config) error {
	conn, err := dial(c.Socket)
	if err != nil {
		return fmt.Errorf("cannot make a client of the storage driver at %s: %w", c.Socket, err)
	}
	defer conn.Close()
	(&controller{Config: c, driver: csi.NewControllerClient(conn)}).run(ctx)
	return nil
}

func (c *controller) run(ctx context.Context) {
	c.claims = newQueue(c.Log, "claim", c.syncClaim)
	c.volumes = newQueue(c.Log, "volume", c.syncVolume)
	c.attachments = newQueue(c.Log, "attachment", c.syncAttachment)
	c.contents = newQueue(c.Log, "snapshot", c.syncContent)
	var group sync.WaitGroup
	for _, q := range []*queue{c.claims, c.volumes, c.attachments, c.contents} {
		group.Go(func() { q.run(ctx) })
	}
	core := c.Client.CoreV1()
	group.Go(func() {
		watchInto(ctx, core.PersistentVolumeClaims(corev1.NamespaceAll).Watch, c.claims, func(claim *corev1.PersistentVolumeClaim) bool {
			return wantsVolume(claim) || isProvisioning(claim) || wantsGrowth(claim) || hasFinalizer(claim, cloneFinalizer)
		})
	})
	group.Go(func() { watchInto(ctx, core.PersistentVolumes().Watch, c.volumes, needsReclaim) })
	group.Go(func() {
		watchInto(ctx, c.Client.StorageV1().VolumeAttachments().Watch, c.attachments, func(a *storagev1.VolumeAttachment) bool {
			return wantsAttach(a) || wantsDetach(a)
		})
	})
	group.Go(func() { watchInto(ctx, c.Snapshots.VolumeSnapshotContents().Watch, c.contents, needsWork) })
	group.Wait()
}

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
