//go:build cluster

package driver

import (
	"context"
	"net/netip"
	"os"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"coven/shared/host"
	"coven/shared/storage"
	"coven/shared/waiting"
	h "coven/test/harness"
)

const (
	mib  = 1 << 20
	size = 320 * mib
)

// The ways to use a volume.
const (
	ext4   = "ext4"
	xfs    = "xfs"
	block  = "block"
	cephfs = "cephfs"
)

type volume struct {
	id, use  string
	flags    []string
	readOnly bool
}

func (v volume) as(use string) volume {
	v.use = use
	return v
}

// name is POOL/IMAGE or FILESYSTEM/PATH.
func (v volume) name() string    { return v.id[strings.Index(v.id, ":")+1:] }
func (v volume) image() string   { return strings.TrimPrefix(v.name(), pool+"/") }
func (v volume) dir() string     { return home + "/v/" + host.Digest([]byte(v.id))[:8] }
func (v volume) staging() string { return v.dir() + "/staging" }
func (v volume) target() string  { return v.dir() + "/target" }

// file is a place in the volume to write to.
func (v volume) file() string {
	if v.use == block {
		return v.target()
	}
	return v.target() + "/file"
}

func (v volume) capability() *csi.VolumeCapability {
	c := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: v.use, MountFlags: v.flags}},
	}
	switch v.use {
	case block:
		c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	case cephfs:
		c.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	}
	return c
}

func (c *controller) create(t *testing.T, name, use string) volume {
	t.Helper()
	return c.copy(t, name, use, size, nil)
}

func (c *controller) tryCreate(t *testing.T, name, use string, bytes int64, from *csi.VolumeContentSource) (volume, error) {
	v, kind := volume{use: use}, "rbd"
	if use == cephfs {
		kind = cephfs
	}
	reply, err := c.CreateVolume(t.Context(), &csi.CreateVolumeRequest{
		Name: t.Name() + name, CapacityRange: &csi.CapacityRange{RequiredBytes: bytes}, VolumeCapabilities: []*csi.VolumeCapability{v.capability()},
		Parameters: map[string]string{"type": kind, "csi.storage.k8s.io/pvc/name": name}, VolumeContentSource: from,
	})
	v.id = reply.GetVolume().GetVolumeId()
	return v, err
}

func (c *controller) delete(t *testing.T, v volume) error {
	_, err := c.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: v.id})
	return err
}

func (c *controller) detach(t *testing.T, v volume, name string, n *node) error {
	_, err := c.ControllerUnpublishVolume(t.Context(), &csi.ControllerUnpublishVolumeRequest{
		VolumeId: v.id, NodeId: name, Secrets: storage.DetachSecrets(netip.MustParseAddr(n.address)),
	})
	return err
}

// stage also stands in for the agents, which pass a request to break a lock on to the controller.
func (n *node) stage(t *testing.T, v volume) error {
	staging, staged := context.WithCancel(t.Context())
	var agents sync.WaitGroup
	defer agents.Wait()
	defer staged()
	agents.Go(func() {
		request := path.Join(storage.MountsDir, host.Digest([]byte(v.id))[:24], storage.StaleLockFile)
		for waiting.Sleep(staging, time.Second) {
			if client := n.try("cat " + request).Stdout; client != "" {
				t.Logf("evicting %s: %v", client, n.evict(v, client).Err())
			}
		}
	})
	_, err := n.NodeStageVolume(t.Context(), &csi.NodeStageVolumeRequest{VolumeId: v.id, StagingTargetPath: v.staging(), VolumeCapability: v.capability()})
	return err
}

func (n *node) publish(t *testing.T, v volume) error {
	_, err := n.NodePublishVolume(t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: v.id, StagingTargetPath: v.staging(), TargetPath: v.target(), VolumeCapability: v.capability(), Readonly: v.readOnly,
	})
	return err
}

func (n *node) mount(t *testing.T, volumes ...volume) {
	t.Helper()
	for _, v := range volumes {
		h.Must(t, os.MkdirAll(n.path(v.staging()), 0o755))
		h.Must(t, n.stage(t, v))
		h.Must(t, n.publish(t, v))
	}
}

func (n *node) tryUnmount(t *testing.T, v volume) error {
	_, err := n.NodeUnpublishVolume(t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: v.id, TargetPath: v.target()})
	if err == nil {
		_, err = n.NodeUnstageVolume(t.Context(), &csi.NodeUnstageVolumeRequest{VolumeId: v.id, StagingTargetPath: v.staging()})
	}
	return err
}

func (n *node) unmount(t *testing.T, volumes ...volume) {
	t.Helper()
	for _, v := range volumes {
		h.Must(t, n.tryUnmount(t, v))
	}
}

// write puts a word in the volumes, and with sync waits for Ceph to have it.
func (n *node) write(t *testing.T, word string, sync bool, volumes ...volume) {
	t.Helper()
	conversions := "notrunc"
	if sync {
		conversions += ",fsync"
	}
	for _, v := range volumes {
		n.sh(t, "echo "+word+" | dd status=none conv="+conversions+" of="+v.file())
	}
}

func (n *node) expect(t *testing.T, word string, volumes ...volume) {
	t.Helper()
	for _, v := range volumes {
		h.Equal(t, "the word in "+v.use, n.sh(t, "head -n 1 "+v.file()), word)
	}
}

// expectClean wants nothing of any volume left on the machine.
func (n *node) expectClean(t *testing.T) {
	t.Helper()
	h.Eventually(t, func() error {
		return h.Is("what is left", n.sh(t, "grep "+home+"/v/ /proc/self/mountinfo || true; ls /run/coven/ceph-volumes; systemctl list-units --no-legend 'coven-ceph-fuse-*'"), "")
	})
}

func refused(t *testing.T, err error, code codes.Code, parts ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v, want %s", err, code)
	}
	h.Contains(t, err.Error(), parts...)
}
