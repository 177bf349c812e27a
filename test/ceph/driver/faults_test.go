//go:build cluster

package driver

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"coven/cli/provider"
	h "coven/test/harness"
)

// promptly is well below the 30 seconds for which Ceph remembers a dead client.
func promptly(t *testing.T, what string, do func()) {
	t.Helper()
	began := time.Now()
	do()
	took := time.Since(began).Round(10 * time.Millisecond)
	if t.Logf("%s took %s", what, took); took > 20*time.Second {
		t.Errorf("%s took too long", what)
	}
}

func testOneHolder(t *testing.T, w *world) {
	v := w.create(t, "", xfs)
	promptly(t, "a first stage", func() { w.a.mount(t, v) })
	refused(t, w.b.stage(t, v), codes.FailedPrecondition, "in use on node a")
	refused(t, w.delete(t, v), codes.FailedPrecondition, "in use")
	if r := w.ceph.try("timeout 10 rbd bench --io-type write --io-total 4K " + v.name()); r.Code == 0 && !strings.Contains(r.Output(), "Read-only") {
		t.Errorf("the lock was handed over:\n%s", r.Output())
	}
	w.a.write(t, "unsynced", false, v)
	promptly(t, "a move", func() {
		w.a.unmount(t, v)
		w.b.mount(t, v)
	})
	w.b.expect(t, "unsynced", v)
	w.b.unmount(t, v)
	w.a.expectClean(t)
	w.b.expectClean(t)
}

func testDriverKilled(t *testing.T, w *world) {
	volumes := []volume{w.create(t, ext4, ext4), w.create(t, cephfs, cephfs)}
	w.a.mount(t, volumes...)
	w.a.sh(t, fmt.Sprintf(`(for i in 1 2 3; do systemctl kill -s KILL driver-node; sleep 0.3; systemctl restart driver-node; done; touch /run/killed) &
		until test -e /run/killed; do for f in %s %s; do dd status=none if=/dev/urandom of=$f bs=64k count=4 conv=fsync; done; done`, volumes[0].file(), volumes[1].file()))
	w.a.mount(t, volumes...)
	w.a.unmount(t, volumes...)

	// The kills fall on different steps of a first stage, counted from its record.
	cutShort := 0
	for _, delay := range []string{"0", "0.05", "0.1", "0.2"} {
		w.a.expectClean(t)
		v, armed := w.create(t, delay, xfs), home+"/armed-"+delay
		h.Must(t, os.MkdirAll(w.a.path(v.staging()), 0o755))
		var kill errgroup.Group
		kill.Go(func() error {
			return w.a.try(fmt.Sprintf(`touch %s; timeout 60 sh -c 'until ls /run/coven/ceph-volumes | grep -q .; do sleep 0.005; done'
				sleep %s; systemctl kill -s KILL driver-node`, armed, delay)).Err()
		})
		h.Eventually(t, func() error { _, err := os.Stat(w.a.path(armed)); return err })
		err := w.a.stage(t, v)
		if t.Logf("a stage killed after %s s: %v", delay, err); err != nil {
			cutShort++
		}
		h.Must(t, kill.Wait())
		w.a.mount(t, v)
		w.a.unmount(t, v)
	}
	h.Equal(t, "a stage was cut short", cutShort > 0, true)
	w.a.expectClean(t)
}

func testReboots(t *testing.T, w *world) {
	machines := w.model.Machines()
	boot := func() {
		h.Must(t, machines.Act(t.Context(), w.a.id, provider.Start))
		w.a.start(t)
	}
	images := []volume{w.create(t, ext4, ext4), w.create(t, block, block)}
	w.a.mount(t, images...)
	w.a.write(t, "synced", true, images...)
	w.a.sh(t, "echo dirty >"+images[0].target()+"/other")
	promptly(t, "a power cut", func() { h.Must(t, machines.Act(t.Context(), w.a.id, provider.Kill)) })
	refused(t, w.b.stage(t, images[0]), codes.FailedPrecondition, "in use on node a")
	boot()
	promptly(t, "taking two images back", func() { w.a.mount(t, images...) })
	w.a.expect(t, "synced", images...)

	all := append(images, w.create(t, cephfs, cephfs))
	w.a.mount(t, all...)
	w.a.write(t, "unsynced", false, all...)
	promptly(t, "a shutdown", func() { h.Must(t, machines.Act(t.Context(), w.a.id, provider.Stop)) })
	w.b.mount(t, all...)
	w.b.expect(t, "unsynced", all...)
	w.b.unmount(t, all...)
	boot()
}

func testFence(t *testing.T, w *world) {
	machines := w.model.Machines()
	image, folder, raw, unstaged := w.create(t, xfs, xfs), w.create(t, cephfs, cephfs), w.create(t, block, block), w.create(t, ext4, ext4)
	volumes := []volume{image, folder, raw}
	w.a.mount(t, image, folder, raw, unstaged)
	w.a.write(t, "before", true, volumes...)
	// Containers hold the volumes in namespaces of their own, and write once the node is cut off.
	for _, v := range volumes {
		w.a.sh(t, fmt.Sprintf(`systemd-run --unit container-%s unshare -m sh -c 'exec 3<>%s; touch /run/%[1]s; until test -e /run/cut; do sleep 0.1; done
			while true; do echo zombie >&3; sync /dev/fd/3; sleep 0.5; done'; until test -e /run/%[1]s; do sleep 0.1; done`, v.use, v.file()))
	}
	h.Must(t, machines.Act(t.Context(), w.a.id, provider.Isolate))
	w.a.sh(t, "touch /run/cut")
	fence := program + " fence --config " + w.config + " --address " + w.a.address
	for _, v := range append(volumes, unstaged) {
		fence += " --volume " + v.id
	}
	promptly(t, "a fence", func() { w.ceph.sh(t, fence) })
	w.ceph.sh(t, fence)
	h.Contains(t, w.ceph.sh(t, "ceph osd blocklist ls"), fmt.Sprintf("%s:0/0 %d", w.a.address, time.Now().Add(20*365*24*time.Hour).UTC().Year()))
	promptly(t, "staging elsewhere", func() {
		w.b.mount(t, volumes...)
		w.b.expect(t, "before", volumes...)
		w.b.write(t, "after!", true, volumes...)
	})

	h.Must(t, machines.Act(t.Context(), w.a.id, provider.Heal))
	w.a.probe(t)
	promptly(t, "unstaging while fenced", func() { w.a.unmount(t, unstaged) })
	refused(t, w.a.stage(t, unstaged), codes.Unavailable, "blocklist")
	h.Must(t, machines.Act(t.Context(), w.a.id, provider.Isolate))
	promptly(t, "a drop", func() { w.a.sh(t, program+" drop; "+program+" drop") })
	w.a.expectClean(t)
	h.Must(t, machines.Act(t.Context(), w.a.id, provider.Heal))
	for _, v := range volumes {
		refused(t, w.a.publish(t, v), codes.FailedPrecondition, "not staged")
	}
	h.Equal(t, "a restarted container gets a bare folder", w.a.try("mkdir -p "+image.target()).Code == 0, false)
	w.a.unmount(t, volumes...)

	unfence := program + " unfence --config " + w.config + " --address " + w.a.address
	left := w.ceph.sh(t, unfence+"; "+unfence+"; ceph osd blocklist ls")
	h.Equal(t, "only instances stay blocked", strings.Contains(left, w.a.address+":0/") && !strings.Contains(left, w.a.address+":0/0 "), true)
	w.b.unmount(t, volumes...)
	w.a.mount(t, volumes...)
	w.a.expect(t, "after!", volumes...)
	w.a.sh(t, "systemctl stop 'container-*'")
	w.a.unmount(t, volumes...)
	w.a.expectClean(t)
}

// testFenceLifted lifts a fence from a node that never dropped its image.
func testFenceLifted(t *testing.T, w *world) {
	v := w.create(t, "", ext4)
	w.a.mount(t, v)
	w.a.write(t, "before", true, v)
	h.Must(t, w.model.Machines().Act(t.Context(), w.a.id, provider.Isolate))
	args := " --config " + w.config + " --address " + w.a.address
	w.ceph.sh(t, program+" fence"+args+" --volume "+v.id+"; "+program+" unfence"+args)
	h.Must(t, w.model.Machines().Act(t.Context(), w.a.id, provider.Heal))
	h.Equal(t, "the old holder can write", w.a.try("echo zombie | dd conv=notrunc,fsync of="+v.file()).Code == 0, false)
	// A kubelet that restarts stages and publishes over what is left.
	w.a.mount(t, v)
	w.a.expect(t, "before", v)
	w.a.unmount(t, v)
}

func testControllerKilled(t *testing.T, w *world) {
	list := "rados -p " + pool + " ls | sort; rbd trash ls --all " + pool + "; rbd ls " + pool
	before := w.ceph.sh(t, list)
	var kills errgroup.Group
	done := make(chan struct{})
	kills.Go(func() error {
		defer close(done)
		return w.ceph.try("for i in $(seq 10 19); do sleep 0.$i; systemctl kill -s KILL driver-one; systemctl restart driver-one; done; sleep 1").Err()
	})
	for n, killing := 0, true; killing; n++ {
		v := volume{use: ext4}
		h.Eventually(t, func() error {
			reply, err := w.CreateVolume(t.Context(), &csi.CreateVolumeRequest{Name: fmt.Sprint(t.Name(), n), VolumeCapabilities: []*csi.VolumeCapability{v.capability()}})
			v.id = reply.GetVolume().GetVolumeId()
			return err
		})
		h.Eventually(t, func() error { return w.delete(t, v) })
		select {
		case <-done:
			killing = false
		default:
		}
	}
	h.Must(t, kills.Wait())
	h.Equal(t, "the pool", w.ceph.sh(t, list), before)
}

// testCutOff has a node lose the network for longer than Ceph remembers it.
func testCutOff(t *testing.T, w *world) {
	machines := w.model.Machines()
	kept, image, folder := w.create(t, "kept", xfs), w.create(t, ext4, ext4), w.create(t, cephfs, cephfs)
	w.a.mount(t, kept, image, folder)
	w.a.write(t, "before", true, kept, image, folder)
	w.a.write(t, "cached", false, image)
	h.Must(t, machines.Act(t.Context(), w.a.id, provider.Isolate))
	var unstages errgroup.Group
	for _, v := range []volume{image, folder} {
		unstages.Go(func() error { return w.a.tryUnmount(t, v) })
	}
	h.Must(t, unstages.Wait())
	refused(t, w.b.stage(t, image), codes.FailedPrecondition, "in use on node a")
	h.Must(t, w.detach(t, image, "a", w.a))
	h.Eventually(t, func() error { return w.b.stage(t, image) })
	w.b.mount(t, image)
	w.b.expect(t, "before", image)
	w.b.unmount(t, image)

	refused(t, w.b.stage(t, kept), codes.FailedPrecondition, "in use on node a")
	refused(t, w.delete(t, kept), codes.FailedPrecondition, "in use")
	h.Must(t, machines.Act(t.Context(), w.a.id, provider.Heal))
	w.a.write(t, "healed", true, kept)
	w.a.unmount(t, kept)
	w.a.expectClean(t)
}
