//go:build cluster

package driver

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	h "coven/test/harness"
)

const listBlocked = "ceph osd blocklist ls 2>/dev/null"

func (k *keys) header(t *testing.T, v volume) string {
	return k.ceph.sh(t, "rbd info "+v.name()+` | sed -n 's/.*block_name_prefix: rbd_data/rbd_header/p'`)
}

// copyLock gives an image the lock of another, with no more than the nodes' key.
func (k *keys) copyLock(t *testing.T, from, to volume) {
	h.Must(t, k.as(k.prepared.Node, fmt.Sprintf("rados -p %s getxattr %s lock.rbd_lock >/run/copied-lock", pool, k.header(t, from))).Err())
	h.Must(t, k.as(k.prepared.Node, fmt.Sprintf("rados -p %s setxattr %s lock.rbd_lock </run/copied-lock", pool, k.header(t, to))).Err())
}

// testForgedLocks gives images a lock that names the client of node a, and has the controller work on them for node b.
func (k *keys) testForgedLocks(t *testing.T) {
	lock := strings.Fields(k.ceph.sh(t, "rbd lock ls "+k.image.name()+" | tail -n 1"))
	client, address := lock[0], lock[3]
	for _, c := range []struct {
		name string
		// objectMap makes librbd itself go for the lock.
		objectMap bool
		do        func(volume) error
		// refusal is empty if the call succeeds.
		refusal string
	}{
		{"evict", false, func(v volume) error { return k.b.evict(v, client).Err() }, client + " at " + address},
		{"detach", false, func(v volume) error { return k.detach(t, v, "b", k.b) }, ""},
		{"snapshot", false, func(v volume) error { _, err := k.trySnapshot(t, "", v); return err }, client + " at " + address},
		{"delete", false, func(v volume) error { return k.delete(t, v) }, ""},
		{"grow through librbd", true, func(v volume) error {
			_, err := k.ControllerExpandVolume(t.Context(), &csi.ControllerExpandVolumeRequest{VolumeId: v.id, CapacityRange: &csi.CapacityRange{RequiredBytes: 2 * size}})
			return err
		}, "rbd lock ls"},
	} {
		v := k.create(t, c.name, block)
		if c.objectMap {
			k.ceph.sh(t, "rbd feature enable "+v.name()+" object-map")
			// An image's own settings override those of the controller's connection.
			h.Must(t, k.as(k.prepared.Node, "rbd config image set "+v.name()+" rbd_blocklist_expire_seconds 0").Err())
		}
		k.copyLock(t, k.image, v)
		err := c.do(v)
		if t.Logf("%s: %v", c.name, err); (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.refusal)
		}
		if strings.Contains(k.ceph.sh(t, listBlocked), address) {
			t.Errorf("%s: node a's client is blocklisted", c.name)
			k.ceph.sh(t, "ceph osd blocklist rm "+address)
		}
	}
	remove := fmt.Sprintf("rbd lock rm %s '%s %s' %s", k.image.name(), lock[1], lock[2], client)
	if r := k.as(k.prepared.Controller, remove); r.Code != int(syscall.EACCES) {
		t.Errorf("librbd may blocklist as the masters' user: %d, %s", r.Code, r.Output())
	}
	k.writesOn(t, k.image)
}

// testRefusedLock frees a lock that the controller has refused to break, in the ways that the manual gives.
func (k *keys) testRefusedLock(t *testing.T) {
	// The lock is that of a client on node b, which has ended since.
	source := k.create(t, "source", block)
	k.b.mount(t, source)
	lock := strings.Fields(k.ceph.sh(t, "rbd lock ls "+source.name()+" | tail -n 1"))
	byHand, fenced, listed := k.create(t, "by hand", block), k.create(t, "fenced", block), k.create(t, "listed", block)
	for _, v := range []volume{byHand, fenced, listed} {
		k.copyLock(t, source, v)
	}
	k.b.unmount(t, source)

	k.ceph.sh(t, fmt.Sprintf("rbd lock rm --rbd_blocklist_on_break_lock=false %s '%s %s' %s", byHand.name(), lock[1], lock[2], lock[0]))
	h.Equal(t, "the client is blocklisted", strings.Contains(k.ceph.sh(t, listBlocked), lock[3]), false)
	k.a.mount(t, byHand)

	h.Contains(t, k.a.evict(fenced, lock[0]).Stderr, "rbd lock rm")
	args := " --config " + k.config + " --address " + k.b.address
	k.ceph.sh(t, program+" fence"+args)
	k.a.mount(t, fenced)
	h.Contains(t, k.ceph.sh(t, program+" unfence"+args+"; "+listBlocked), lock[3])

	// The fence has gone, but that one client is still blocklisted.
	k.a.mount(t, listed)
	k.a.unmount(t, byHand, fenced, listed)
}
