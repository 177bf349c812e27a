//go:build cluster

package driver

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"coven/cli/provider"
	"coven/shared/storage"
	h "coven/test/harness"
)

func TestSnapshots(t *testing.T) {
	w := newWorld(t)
	step := func(name string, test func(*testing.T, *world)) {
		t.Run(name, func(t *testing.T) { test(t, w) })
	}
	var together sync.WaitGroup
	for name, test := range map[string]func(*testing.T, *world){
		"content": testContent, "tree": testTreeCopy, "refusals": testRefusals, "older user": testOlderUser,
		"foreign": testForeignSnapshots, "half done": testHalfDoneSnapshots,
	} {
		together.Go(func() { step(name, test) })
	}
	together.Wait()
	step("large", testLargeCopy)
	step("every order", testEveryOrder)
	step("nothing is left", testNothingIsLeft)
	step("controller killed", testKilledAmongSnapshots)
	step("nothing is left after kills", testNothingIsLeft)
	step("writer cut off", testWriterCutOff)
}

func ofSnapshot(id string) *csi.VolumeContentSource {
	return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: id}}}
}

func ofVolume(v volume) *csi.VolumeContentSource {
	return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: v.id}}}
}

func (c *controller) trySnapshot(t *testing.T, name string, v volume) (string, error) {
	reply, err := c.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{Name: t.Name() + name, SourceVolumeId: v.id})
	return reply.GetSnapshot().GetSnapshotId(), err
}

func (c *controller) snapshot(t *testing.T, name string, v volume) string {
	t.Helper()
	id, err := c.trySnapshot(t, name, v)
	h.Must(t, err)
	h.Equal(t, "the snapshot's handle", id, storage.SnapshotHandle(v.id, t.Name()+name))
	return id
}

func (c *controller) deleteSnapshot(t *testing.T, id string) error {
	_, err := c.DeleteSnapshot(t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: id})
	return err
}

func (c *controller) copy(t *testing.T, name, use string, bytes int64, from *csi.VolumeContentSource) volume {
	t.Helper()
	v, err := c.tryCreate(t, name, use, bytes, from)
	h.Must(t, err)
	return v
}

func (c *controller) deleteAll(t *testing.T, volumes ...volume) {
	t.Helper()
	for _, v := range volumes {
		h.Must(t, c.delete(t, v))
	}
}

// testContent takes snapshots of volumes that are in use, and mounts the copies beside their source.
func testContent(t *testing.T, w *world) {
	for _, use := range []string{xfs, ext4, block, cephfs} {
		t.Run(use, func(t *testing.T) {
			v := w.create(t, "source", use)
			w.a.mount(t, v)
			w.a.write(t, "first", true, v)
			began := time.Now()
			snapshot := w.snapshot(t, "", v)
			t.Logf("a snapshot took %.1f s", time.Since(began).Seconds())
			w.a.write(t, "later", true, v)
			clone := w.copy(t, "clone", use, size, ofVolume(v))
			w.a.write(t, "third", true, v)
			larger := w.copy(t, "larger", use, 2*size, ofSnapshot(snapshot))
			w.a.mount(t, clone, larger)
			w.a.expect(t, "first", larger)
			w.a.expect(t, "later", clone)
			stats, err := w.a.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: larger.id, VolumePath: larger.target()})
			h.Must(t, err)
			if total := stats.GetUsage()[0].GetTotal(); total <= size*3/2 || total > 2*size {
				t.Errorf("the larger volume holds %d bytes", total)
			}
			w.a.write(t, "other", true, clone, larger)
			w.a.expect(t, "third", v)

			// A retry leaves a copy that is in use alone, whatever became of its source.
			w.a.unmount(t, v)
			w.deleteAll(t, v)
			h.Equal(t, "the clone", w.copy(t, "clone", use, size, ofVolume(v)).id, clone.id)
			w.a.expect(t, "other", clone)
			refused(t, w.a.stage(t, v), codes.NotFound)
			_, err = w.trySnapshot(t, "too late", v)
			refused(t, err, codes.NotFound)

			orphan := w.copy(t, "orphan", use, size, ofSnapshot(snapshot))
			h.Must(t, w.deleteSnapshot(t, snapshot))
			w.b.mount(t, orphan)
			w.b.expect(t, "first", orphan)
			w.b.unmount(t, orphan)
			w.a.unmount(t, clone, larger)
			w.deleteAll(t, clone, larger, orphan)
		})
	}
	// The copy of a volume that was never formatted is formatted like a new one.
	blank := w.create(t, "blank", ext4)
	clone := w.copy(t, "blank clone", ext4, size, ofVolume(blank))
	w.a.mount(t, clone)
	w.a.unmount(t, clone)
	w.deleteAll(t, blank, clone)
}

// testLargeCopy copies many of Ceph's objects, and prints how long that takes.
func testLargeCopy(t *testing.T, w *world) {
	for _, use := range []string{block, cephfs} {
		v := w.create(t, use, use)
		w.a.mount(t, v)
		w.a.sh(t, "dd status=none if=/dev/urandom iflag=fullblock bs=4M count=32 conv=fsync of="+v.file())
		began := time.Now()
		clone := w.copy(t, use+" clone", use, size, ofVolume(v))
		t.Logf("%s: a clone with 128 MiB of data took %.1f s", use, time.Since(began).Seconds())
		w.a.mount(t, clone)
		w.a.sh(t, "cmp "+v.file()+" "+clone.file())
		w.a.unmount(t, v, clone)
		w.deleteAll(t, v, clone)
	}
}

func testTreeCopy(t *testing.T, w *world) {
	v := w.create(t, "source", cephfs)
	w.b.mount(t, v)
	w.b.sh(t, "cd "+v.target()+`; mkdir -p a/b/empty 'odd name'; head -c 9M /dev/urandom >a/large; touch a/b/nothing; (cd a/b; seq 60 | xargs touch)
		echo secret >a/linked; ln a/linked 'odd name/link'; ln -s /etc/passwd a/absolute; ln -s ../.. a/b/up; mkfifo a/pipe
		truncate -s 40M a/holes; echo middle | dd status=none of=a/holes bs=1M seek=20 conv=notrunc
		cp /bin/true a/setuid; chown 1000:2000 a/setuid a/b .; chown -h 7:8 a/absolute; chmod 4711 a/setuid; chmod 2750 a/b .
		touch -d 2001-02-03T04:05:06.789 a/large a/b; sync -f .`)
	attribute := func(v volume, call string) string {
		return w.b.sh(t, fmt.Sprintf(`perl -e '($p, $n, $v) = ("%s/a/large", "user.colour", "    "); %s >= 0 or die $!; print $v'`, v.target(), call))
	}
	attribute(v, fmt.Sprintf(`$v = "teal"; syscall(%d, $p, $n, $v, 4, 0)`, unix.SYS_SETXATTR))
	list := func(v volume) string {
		return w.b.sh(t, "cd "+v.target()+`; { find . -printf '%p %y %m %U %G %l\n'; find . -type f -printf '%p %s %n %T@\n' -exec md5sum {} +; find . -type d -printf '%p %T@\n'; } | sort`)
	}
	clone := w.copy(t, "clone", cephfs, size, ofVolume(v))
	w.b.mount(t, clone)
	h.Equal(t, "the clone's tree", list(clone), list(v))
	h.Equal(t, "the extended attribute", attribute(clone, fmt.Sprintf(`syscall(%d, $p, $n, $v, 4)`, unix.SYS_GETXATTR)), "teal")
	w.b.unmount(t, v, clone)
	w.deleteAll(t, v, clone)
}

func testRefusals(t *testing.T, w *world) {
	for use, other := range map[string]string{block: cephfs, cephfs: block} {
		v := w.create(t, use, use)
		snapshot := w.snapshot(t, use, v)
		for _, from := range []*csi.VolumeContentSource{ofSnapshot(snapshot), ofVolume(v)} {
			_, err := w.tryCreate(t, "small", use, size/2, from)
			refused(t, err, codes.OutOfRange, "its source has 320 MiB")
			_, err = w.tryCreate(t, "other kind", other, size, from)
			refused(t, err, codes.InvalidArgument, "use a class of the source's type")
		}
		_, err := w.tryCreate(t, "absent", use, size, ofSnapshot(v.id+"@absent"))
		refused(t, err, codes.NotFound, "has no snapshot")
		_, err = w.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{Name: "x", SourceVolumeId: v.id, Parameters: map[string]string{"pool": "x"}})
		refused(t, err, codes.InvalidArgument, `unknown parameter "pool"`)
		h.Must(t, w.deleteSnapshot(t, snapshot))
		w.deleteAll(t, v)
	}
}

// testOlderUser has a user with the rights that Coven gave before it took snapshots.
func testOlderUser(t *testing.T, w *world) {
	old, _ := w.newController(t, "old")
	config := w.admin
	config.Cluster = "old"
	restrict := func() {
		w.ceph.sh(t, fmt.Sprintf(`ceph auth caps client.coven-old mon 'profile rbd, allow r, allow command "osd blocklist"' \
			osd 'profile rbd pool=%s, allow rw tag cephfs data=%s' mds 'allow rwp fsname=%[2]s'`, pool, config.FileSystem))
	}
	restrict()
	image, folder := old.create(t, "image", block), old.create(t, "folder", cephfs)
	clone := old.copy(t, "clone", block, size, ofVolume(image))
	_, err := old.trySnapshot(t, "", folder)
	refused(t, err, codes.PermissionDenied, "ceph auth caps client.coven-old")

	// The command that the error gives mends it, and so does Coven if it has an administrator's key.
	_, command, _ := strings.Cut(err.Error(), `run "`)
	command, _, _ = strings.Cut(command, `" and "`)
	w.ceph.sh(t, command)
	h.Must(t, old.deleteSnapshot(t, old.snapshot(t, "", folder)))
	restrict()
	h.Must(t, w.prepare(t, config).Err())
	snapshot := old.snapshot(t, "", folder)

	refused(t, w.deleteSnapshot(t, snapshot), codes.FailedPrecondition, "did not take it")
	h.Must(t, old.deleteSnapshot(t, snapshot))
	old.deleteAll(t, image, folder, clone)
}

func testForeignSnapshots(t *testing.T, w *world) {
	// An adopted image has an object map, and Coven deletes only its own snapshot of it.
	adopted := volume{id: "rbd:" + pool + "/adopted", use: block}
	w.ceph.sh(t, "{ echo theirs; head -c 1M /dev/zero; } | rbd import --no-progress - "+adopted.name()+"; rbd snap create --no-progress "+adopted.name()+"@theirs")
	w.b.mount(t, adopted)
	w.b.write(t, "ours!!", true, adopted)
	snapshot := w.snapshot(t, "adopted", adopted)
	ours, theirs := w.copy(t, "ours", block, size, ofSnapshot(snapshot)), w.copy(t, "theirs", block, size, ofSnapshot(adopted.id+"@theirs"))
	h.Must(t, w.deleteSnapshot(t, snapshot))
	w.b.mount(t, ours, theirs)
	w.b.expect(t, "ours!!", ours)
	w.b.expect(t, "theirs", theirs)
	w.b.unmount(t, adopted, ours, theirs)
	refused(t, w.deleteSnapshot(t, adopted.id+"@theirs"), codes.FailedPrecondition, "did not take it")
	w.ceph.sh(t, "rbd snap rm --no-progress "+adopted.name()+"@theirs; rbd rm --no-progress "+adopted.name())

	w.ceph.sh(t, "rbd snap create --no-progress "+ours.name()+"@by-hand")
	refused(t, w.delete(t, ours), codes.FailedPrecondition, "by-hand, which this cluster did not take")
	w.ceph.sh(t, "rbd snap rm --no-progress "+ours.name()+"@by-hand")

	// An image that was cloned by hand keeps the snapshot in Ceph's trash, which is also where a crash leaves one.
	snapshot = w.snapshot(t, "parent", ours)
	w.ceph.sh(t, "rbd clone --rbd-default-clone-format 2 "+strings.TrimPrefix(snapshot, "rbd:")+" "+pool+"/child")
	w.deleteAll(t, ours, theirs)
	refused(t, w.deleteSnapshot(t, snapshot), codes.FailedPrecondition, "cloned from it by hand")
	w.ceph.sh(t, "rbd rm --no-progress "+pool+"/child")
	h.Must(t, w.deleteSnapshot(t, snapshot))
}

// testHalfDoneSnapshots puts Ceph in the states that a crash of the controller leaves. testNothingIsLeft sees the outcome.
func testHalfDoneSnapshots(t *testing.T, w *world) {
	root := volume{id: "cephfs:" + w.admin.FileSystem + "/", use: cephfs}
	w.a.mount(t, root)
	path := func(v volume) string { return root.target() + "/" + v.id[len(root.id):] }
	for _, use := range []string{block, cephfs} {
		v := w.create(t, use, use)
		w.a.mount(t, v)
		w.a.write(t, "whole", true, v)
		w.a.unmount(t, v)

		// halfCloned leaves a clone's snapshot, and with wrong data a copy that is not finished.
		halfCloned := func(name string, finished bool) volume {
			clone := w.copy(t, use+name, use, size, ofVolume(v))
			switch {
			case finished:
			case use == block:
				w.ceph.sh(t, "echo half | rados -p "+pool+" put $(rbd info "+clone.name()+" | sed -n 's/.*prefix: //p').0000000000000000 -")
				w.rewrite(t, clone, "copying")
			default:
				w.a.sh(t, fmt.Sprintf("echo half >%s/file; mkdir %[1]s.copying; mv %[1]s %[1]s.copying/attempt; sync -f %[1]s.copying", path(clone)))
			}
			_, err := w.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{Name: "\x00" + clone.id, SourceVolumeId: v.id})
			h.Must(t, err)
			return clone
		}
		for name, finished := range map[string]bool{"unfinished": false, "finished": true} {
			clone := halfCloned(name, finished)
			w.copy(t, use+name, use, size, ofVolume(v))
			w.a.mount(t, clone)
			w.a.expect(t, "whole", clone)
			w.a.unmount(t, clone)
			w.deleteAll(t, clone, halfCloned(name+" and deleted", finished))
		}
		// This is how the leader gives up on a claim. The source was deleted meanwhile, and goes with it.
		halfCloned("abandoned", false)
		w.deleteAll(t, v)
		_, err := w.tryCreate(t, use+"abandoned", use, size, &csi.VolumeContentSource{})
		refused(t, err, codes.InvalidArgument)
	}
	w.a.unmount(t, root)

	// A record without its snapshot is left both before the snapshot is taken and after it is removed.
	v := w.create(t, "records", block)
	remove := func(snapshot string) { w.ceph.sh(t, "rbd snap rm --no-progress "+strings.TrimPrefix(snapshot, "rbd:")) }
	remove(w.snapshot(t, "", v))
	snapshot := w.snapshot(t, "", v)
	w.deleteAll(t, v)
	remove(snapshot)
	h.Must(t, w.deleteSnapshot(t, snapshot))
}

// family makes a source, a snapshot, a restored volume and a clone, and returns a deletion for each. It passes each
// call to do.
func (w *world) family(t *testing.T, name, use string, do func(call func() error)) []func() error {
	var source, restored, clone volume
	var snapshot string
	do(func() (err error) { source, err = w.tryCreate(t, name, use, 8*mib, nil); return err })
	do(func() (err error) { snapshot, err = w.trySnapshot(t, name, source); return err })
	do(func() (err error) {
		restored, err = w.tryCreate(t, name+"restored", use, 8*mib, ofSnapshot(snapshot))
		return err
	})
	do(func() (err error) {
		clone, err = w.tryCreate(t, name+"clone", use, 8*mib, ofVolume(source))
		return err
	})
	return []func() error{
		func() error { return w.delete(t, source) }, func() error { return w.deleteSnapshot(t, snapshot) },
		func() error { return w.delete(t, restored) }, func() error { return w.delete(t, clone) },
	}
}

func orders(items []int) (all [][]int) {
	if len(items) == 1 {
		return [][]int{items}
	}
	for i, first := range items {
		for _, rest := range orders(slices.Delete(slices.Clone(items), i, i+1)) {
			all = append(all, append([]int{first}, rest...))
		}
	}
	return all
}

func testEveryOrder(t *testing.T, w *world) {
	all := orders([]int{0, 1, 2, 3})
	h.Equal(t, "the number of orders", len(all), 24)
	var group errgroup.Group
	group.SetLimit(8)
	for _, order := range all {
		for _, use := range []string{block, cephfs} {
			group.Go(func() error {
				do := func(call func() error) {
					if err := call(); err != nil {
						t.Errorf("%s in the order %v: %v", use, order, err)
					}
				}
				deletions := w.family(t, fmt.Sprint(use, order), use, do)
				for _, i := range order {
					do(deletions[i])
				}
				return nil
			})
		}
	}
	h.Must(t, group.Wait())
}

// testNothingIsLeft wants no image, record, folder or data in Ceph.
func testNothingIsLeft(t *testing.T, w *world) {
	root := volume{id: "cephfs:" + w.admin.FileSystem + "/", use: cephfs}
	w.b.mount(t, root)
	folders := w.b.sh(t, "find "+root.target()+"/coven -mindepth 2")
	w.b.unmount(t, root)
	if images := w.ceph.sh(t, "rbd ls "+pool+"; rbd trash ls --all "+pool); folders+images != "" {
		t.Fatalf("the folders %q and the images %q are left, and the objects:\n%s", folders, images, w.ceph.sh(t, "rados -p "+pool+" ls"))
	}
	// Ceph frees the data of snapshots and of deleted files in the background. The listing includes what only snapshots hold.
	h.Eventually(t, func() error {
		return h.Is("the objects", w.ceph.sh(t, fmt.Sprintf(`{ rados -p %s ls; rados -p cephfs.%s.data ls; } | grep -vx 'rbd_directory\|rbd_info\|rbd_trash\|rbd_children' || true`, pool, w.admin.FileSystem)), "")
	})
}

// testKilledAmongSnapshots kills the controller at random steps, and retries each call as the leader does.
func testKilledAmongSnapshots(t *testing.T, w *world) {
	// Ceph then forgets a dead client of an image sooner. The script evicts those of the file system.
	w.ceph.sh(t, "ceph config set osd osd_client_watch_timeout 7; ceph config set mds mds_session_blocklist_on_evict false")
	defer w.ceph.sh(t, "ceph config rm osd osd_client_watch_timeout")
	done := make(chan struct{})
	var interrupted atomic.Int32
	var group sync.WaitGroup
	for n, order := range [][]int{{0, 1, 2, 3}, {3, 2, 1, 0}, {0, 3, 1, 2}, {1, 0, 2, 3}} {
		for _, use := range []string{block, cephfs} {
			group.Go(func() {
				t.Run(fmt.Sprint(use, n), func(t *testing.T) {
					do := func(call func() error) {
						if call() != nil {
							interrupted.Add(1)
							h.Eventually(t, call)
						}
					}
					for round := 0; ; round++ {
						deletions := w.family(t, fmt.Sprint(round), use, do)
						for _, i := range order {
							do(deletions[i])
						}
						select {
						case <-done:
							return
						default:
						}
					}
				})
			})
		}
	}
	kills := w.ceph.try(`for i in $(seq 12); do sleep $((i % 3)).$((i * 37 % 100)); systemctl kill -s STOP driver-one
		ceph tell mds.` + w.admin.FileSystem + `:0 client evict client_metadata.entity_id=coven-one >/dev/null
		systemctl kill -s KILL driver-one; systemctl restart driver-one; done`)
	close(done)
	group.Wait()
	h.Must(t, kills.Err())
	t.Logf("the kills interrupted %d calls", interrupted.Load())
	h.Equal(t, "some call was interrupted", interrupted.Load() > 0, true)
}

// testWriterCutOff takes no snapshot that a writer has not heard of, since its later writes would change it.
func testWriterCutOff(t *testing.T, w *world) {
	v := w.create(t, "", block)
	w.a.mount(t, v)
	w.a.write(t, "first", true, v)
	h.Must(t, w.model.Machines().Act(t.Context(), w.a.id, provider.Isolate))
	h.Eventually(t, func() error {
		_, err := w.trySnapshot(t, "", v)
		refused(t, err, codes.Aborted, "does not answer")
		return h.Has(err.Error(), "in use on node a")
	})
	h.Must(t, w.model.Machines().Act(t.Context(), w.a.id, provider.Heal))
	var snapshot string
	h.Eventually(t, func() (err error) { snapshot, err = w.trySnapshot(t, "", v); return err })
	w.a.write(t, "later", true, v)
	restored := w.copy(t, "restored", block, size, ofSnapshot(snapshot))
	w.b.mount(t, restored)
	w.b.expect(t, "first", restored)
}
