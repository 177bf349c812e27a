//go:build cluster

package driver

import (
	"fmt"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	h "coven/test/harness"
)

func testGrowth(t *testing.T, w *world) {
	for _, use := range []string{xfs, ext4, block, cephfs} {
		v, larger := w.create(t, use, use), &csi.CapacityRange{RequiredBytes: 2 * size}
		w.a.mount(t, v)
		w.a.write(t, "kept", false, v)
		_, err := w.ControllerExpandVolume(t.Context(), &csi.ControllerExpandVolumeRequest{VolumeId: v.id, CapacityRange: larger})
		h.Must(t, err)
		_, err = w.a.NodeExpandVolume(t.Context(), &csi.NodeExpandVolumeRequest{VolumeId: v.id, VolumePath: v.target(), CapacityRange: larger})
		if use == ext4 && status.Code(err) == codes.FailedPrecondition {
			t.Logf("growing offline: %v", err)
			w.a.unmount(t, v)
			w.a.mount(t, v)
		} else {
			h.Must(t, err)
		}
		h.Eventually(t, func() error {
			stats, err := w.a.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: v.id, VolumePath: v.target()})
			h.Must(t, err)
			total := stats.GetUsage()[0].GetTotal()
			return h.Is(fmt.Sprintf("%s of %d bytes has grown", use, total), total > size*3/2 && total <= 2*size, true)
		})
		w.a.expect(t, "kept", v)
		if use == block {
			// Writing zeroes must clear all of the range and no more, also in the new half.
			h.Equal(t, "bytes left", w.a.sh(t, fmt.Sprintf(`yes | dd status=none iflag=fullblock bs=1M seek=400 count=9 conv=fsync of=%s
				blkdiscard --force --zeroout --offset $((400*1048576+512)) --length $((9*1048576-1024)) %[1]s
				dd status=none iflag=direct bs=1M skip=400 count=9 if=%[1]s | tr -d '\0' | wc -c`, v.file())), "1024")
		}
		w.a.unmount(t, v)
		h.Must(t, w.delete(t, v))
	}
}

func testFlags(t *testing.T, w *world) {
	for _, use := range []string{ext4, cephfs} {
		v := w.create(t, use, use)
		v.flags, v.readOnly = []string{"noatime,noexec"}, true
		w.a.mount(t, v)
		h.Contains(t, w.a.sh(t, "findmnt -no VFS-OPTIONS "+v.target()), "ro,", "noexec", "noatime")
		h.Contains(t, w.a.try("touch "+v.file()).Stderr, "Read-only")
		if use == cephfs {
			w.a.sh(t, "cd "+v.staging()+"; mkdir -m 770 group; chgrp 2000 group; setpriv --reuid 1000 --regid 1000 --groups 2000 touch mine group/ours")
			h.Contains(t, w.a.try("cd "+v.staging()+"; setpriv --reuid 1000 --regid 1000 --clear-groups touch group/no").Stderr, "denied")
			// The search is made here: a grep on the machine would show the key to ps.
			public := w.a.sh(t, "ps axww; journalctl; cat /run/systemd/transient/* || true")
			h.Contains(t, public, "--keyfile=")
			h.Equal(t, "keys in sight", strings.Count(public, w.prepared.Node.Key), 0)
		}
		w.a.unmount(t, v)
		h.Must(t, w.delete(t, v))
	}
}

// rewrite changes the driver's record of an image, as a crash would have left it.
func (w *world) rewrite(t *testing.T, v volume, state string) {
	t.Helper()
	w.ceph.sh(t, fmt.Sprintf(`rados -p %s get coven_volume.%s - | sed 's/"state":"[a-z]*"/"state":"%s"/' >/tmp/%[2]s; rados -p %[1]s put coven_volume.%[2]s /tmp/%[2]s`, pool, v.image(), state))
}

func testNeverFormats(t *testing.T, w *world) {
	keeps := func(v volume, parts ...string) {
		t.Helper()
		sum := func() string { return w.ceph.sh(t, "rbd export-diff --no-progress "+v.name()+" - | md5sum") }
		before := sum()
		err := w.a.stage(t, v)
		if err == nil {
			t.Fatalf("%s was staged", v.id)
		}
		h.Contains(t, err.Error(), append(parts, "never formats")...)
		h.Equal(t, "the image", sum(), before)
	}
	raw := func(v volume, script string) {
		t.Helper()
		w.a.mount(t, v.as(block))
		w.a.sh(t, "D="+v.target()+"; "+script)
		w.a.unmount(t, v)
	}

	v := w.create(t, "damaged", ext4)
	w.a.mount(t, v)
	w.a.write(t, "precious", false, v)
	w.a.unmount(t, v)
	keeps(v.as(xfs), "holds ext4")
	raw(v, "debugfs -w -R 'ssv inodes_per_group 0' $D")
	keeps(v, "damaged")
	raw(v, "dd status=none if=/dev/zero of=$D bs=1M count=1")
	keeps(v, "has held data")

	v = w.create(t, "raw", xfs)
	raw(v, "true")
	keeps(v, "raw device")
	raw(v, "mkswap $D")
	keeps(v, "holds swap")

	v = w.create(t, "written behind its back", xfs)
	w.ceph.sh(t, "echo data | rados -p "+pool+" put $(rbd info "+v.name()+" | sed -n 's/.*prefix: //p').0000000000000020 -")
	keeps(v, "has held data")

	v = volume{id: "rbd:" + pool + "/foreign", use: ext4}
	w.ceph.sh(t, "rbd create --size 64 "+v.name())
	keeps(v, "did not create")
	raw(v, "mkfs.ext4 -q $D")
	w.a.mount(t, v.as(""))
	w.a.unmount(t, v)
	refused(t, w.delete(t, v), codes.FailedPrecondition, "did not create")
	w.ceph.sh(t, "rbd feature disable "+v.name()+" object-map fast-diff exclusive-lock")
	refused(t, w.a.stage(t, v), codes.FailedPrecondition, "rbd feature enable")

	// A first mkfs that was cut short leaves data and no signature.
	v = w.create(t, "half formatted", xfs)
	raw(v, "yes | dd status=none of=$D bs=4k seek=100 count=100")
	w.rewrite(t, v, "formatting")
	w.a.mount(t, v)
	w.a.unmount(t, v)
}

func testTwoClusters(t *testing.T, w *world) {
	other, _ := w.newController(t, "two")
	for _, use := range []string{ext4, cephfs} {
		ours, theirs := w.create(t, use, use), other.create(t, use, use)
		h.Equal(t, "one name gives two volumes", ours.id != theirs.id, true)
		refused(t, w.delete(t, theirs), codes.FailedPrecondition, "did not create")
		h.Must(t, w.delete(t, ours))
		w.a.mount(t, theirs)
		w.a.unmount(t, theirs)
		h.Must(t, other.delete(t, theirs))
	}
	for _, path := range []string{"", "coven", "coven/one"} {
		refused(t, w.delete(t, volume{id: "cephfs:" + w.admin.FileSystem + "/" + path}), codes.FailedPrecondition, "did not create")
	}
}

// testHalfDone puts Ceph in the states that a crash of the controller leaves.
func testHalfDone(t *testing.T, w *world) {
	expectGone := func(v volume) {
		t.Helper()
		h.Must(t, w.delete(t, v))
		h.Equal(t, "what is left", w.ceph.sh(t, fmt.Sprintf("{ rados -p %s ls; rbd ls %[1]s; rbd trash ls --all %[1]s; } | grep %s || true", pool, v.image())), "")
	}
	dropHeader := func(v volume) {
		w.ceph.sh(t, "rados -p "+pool+" rm rbd_header.$(rbd info "+v.name()+" | sed -n 's/^.id: //p')")
	}
	v := w.create(t, "image", ext4)
	w.rewrite(t, v, "creating")
	h.Equal(t, "an image without its finished record", w.create(t, "image", ext4).id, v.id)
	w.rewrite(t, v, "creating")
	dropHeader(v)
	h.Equal(t, "an image without its header", w.create(t, "image", ext4).id, v.id)
	w.a.mount(t, v)
	w.a.unmount(t, v)
	w.rewrite(t, v, "deleting")
	w.ceph.sh(t, "rbd trash mv "+v.name())
	expectGone(v)

	v = w.create(t, "headless", ext4)
	w.rewrite(t, v, "creating")
	dropHeader(v)
	expectGone(v)

	// A tree that was renamed for deletion, with a link to another volume in it.
	tree, neighbour := w.create(t, "tree", cephfs), w.create(t, "neighbour", cephfs)
	root := volume{id: "cephfs:" + w.admin.FileSystem + "/", use: cephfs}
	path := func(v volume) string { return v.id[len(root.id):] }
	w.a.mount(t, root)
	w.a.sh(t, fmt.Sprintf(`cd %s; touch %s/kept; cd %s; mkdir -p a/b/c; ln -s /%[2]s a/link; (cd a/b; seq 1100 | xargs touch); cd %[1]s; mv %[3]s %[3]s.deleting`,
		root.target(), path(neighbour), path(tree)))
	h.Must(t, w.delete(t, tree))
	w.a.sh(t, fmt.Sprintf("cd %s; test -e %s/kept; test ! -e %s.deleting", root.target(), path(neighbour), path(tree)))
	w.a.unmount(t, root)
}
