//go:build cluster

package driver

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"coven/shared/host"
	"coven/shared/storage"
	h "coven/test/harness"
)

// ticketLife is how long Ceph's tickets last in this test. By default they last an hour, and three days for the monitors.
const ticketLife = 20 * time.Second

// TestKeys has node a write to an image and a folder throughout.
func TestKeys(t *testing.T) {
	w := newWorld(t)
	w.ceph.sh(t, fmt.Sprintf("ceph config set global auth_service_ticket_ttl %d; ceph config set global auth_mon_ticket_ttl %[1]d", int(ticketLife.Seconds())))
	// These are the rights that the first release gave to the nodes.
	w.ceph.sh(t, fmt.Sprintf("ceph auth caps client.%s mon 'profile rbd, allow r fsname=%s' osd 'profile rbd pool=%s, allow rw tag cephfs data=%[2]s' mds 'allow rw fsname=%[2]s'",
		w.prepared.Node.User, w.admin.FileSystem, pool))
	k := &keys{world: w, image: w.create(t, xfs, xfs), folder: w.create(t, cephfs, cephfs)}
	w.a.mount(t, k.image, k.folder)
	for _, v := range []volume{k.image, k.folder} {
		w.a.sh(t, fmt.Sprintf(`systemd-run --unit writer-%s sh -c 'for n in $(seq 100000); do
			echo $n | dd status=none oflag=append conv=notrunc,fsync of=%s || exit; echo $n >>/run/acknowledged-%[1]s; sleep 0.05; done'`, v.use, v.file()))
	}
	t.Run("the node user blocklists nobody", k.testNoBlocklisting)
	t.Run("a forged lock gets nobody blocklisted", k.testForgedLocks)
	t.Run("a refused lock can be freed", k.testRefusedLock)
	t.Run("old users work only where they are needed", k.testRotation)
	t.Run("a restored cluster takes up the newest users", k.testRestored)
	t.Run("the last old user goes with its mount", k.testLastMountEnds)
	t.Run("a mount does not outlive its user", k.testDeletedUnderMount)
}

type keys struct {
	*world
	image, folder volume
	next          storage.Prepared
}

// as runs one of Ceph's commands on Ceph's machine, as a user.
func (k *keys) as(user storage.Credential, command string) h.Result {
	name, args, _ := strings.Cut(command, " ")
	return k.ceph.try(fmt.Sprintf("timeout 15 %s --id %s --key %s --keyring /dev/null %s", name, user.User, user.Key, args))
}

// stored returns the path of a configuration with the user.
func (k *keys) stored(t *testing.T, m *machine, user storage.Credential) string {
	config, path := k.admin, home+"/"+user.User+".user.json"
	config.Credential = user
	h.Must(t, host.Save(m.path(path), config))
	return path
}

func (k *keys) works(t *testing.T, m *machine, user storage.Credential) bool {
	r := m.try(program + " probe --config " + k.stored(t, m, user))
	t.Logf("client.%s on machine %s: %s", user.User, m.id, r.Output())
	return r.Code == 0
}

func (k *keys) acknowledged(t *testing.T, v volume) int {
	n, err := strconv.Atoi(k.a.sh(t, "touch /run/acknowledged-"+v.use+"; wc -l </run/acknowledged-"+v.use))
	h.Must(t, err)
	return n
}

// writesOn fails if a writer has met an error, since that ends it.
func (k *keys) writesOn(t *testing.T, volumes ...volume) {
	t.Helper()
	for _, v := range volumes {
		before := k.acknowledged(t, v)
		h.Eventually(t, func() error {
			k.a.sh(t, "systemctl is-active writer-"+v.use)
			return h.Is(v.use+" takes writes", k.acknowledged(t, v) > before+5, true)
		})
	}
}

// reconnectAll outlasts every ticket, and then has each client authenticate again with each daemon.
func (k *keys) reconnectAll(t *testing.T) {
	time.Sleep(ticketLife + 5*time.Second)
	k.ceph.sh(t, "for d in mon osd mds; do systemctl restart coven-ceph-dev-$d; done")
}

func (k *keys) testNoBlocklisting(t *testing.T) {
	node, whole := k.prepared.Node, k.b.address+":0/0"
	mayBlocklist := program + " may-blocklist --config " + k.stored(t, k.ceph, node)
	h.Must(t, k.as(node, "ceph osd blocklist add "+whole).Err())
	k.ceph.sh(t, "ceph osd blocklist rm "+whole)
	h.Equal(t, "the old rights allow it", k.ceph.sh(t, mayBlocklist), "true")

	h.Equal(t, "the key stays", decode[storage.Prepared](t, k.prepare(t, k.admin)).Node, node)
	h.Equal(t, "the new rights allow it", k.ceph.sh(t, mayBlocklist), "false")
	before := k.ceph.sh(t, listBlocked)
	// The line has the lock's owner, its ID in two words, and its address.
	lock := strings.Fields(k.ceph.sh(t, "rbd lock ls "+k.image.name()+" | tail -n 1"))
	for _, command := range []string{
		"ceph osd blocklist add " + whole,
		"ceph osd blocklist add " + lock[3],
		"ceph osd blacklist add " + lock[3],
		"ceph osd blocklist range add " + k.a.address + "/32",
		"ceph osd blocklist rm " + whole,
		"ceph osd blocklist clear",
		"ceph mds fail dev",
		"ceph tell mds.dev client evict client_metadata.entity_id=" + node.User,
		"ceph fs subvolume evict " + k.admin.FileSystem + " any " + node.User,
		fmt.Sprintf("rbd lock rm %s '%s %s' %s", k.image.name(), lock[1], lock[2], lock[0]),
	} {
		r := k.as(node, command)
		if r.Code != int(syscall.EACCES) {
			t.Errorf("%s was not denied: %d, %s", command, r.Code, r.Output())
		}
	}
	// Nor does the controller evict a live owner for another node.
	h.Contains(t, k.b.evict(k.image, lock[0]).Stderr, "in use on node a")
	h.Equal(t, "the blocklist", k.ceph.sh(t, listBlocked), before)
	k.writesOn(t, k.image, k.folder)
}

func (k *keys) retire(t *testing.T, generation int, holders ...storage.Holder) string {
	return strings.Join(decode[storage.Prepared](t, k.prepareAs(t, storage.Preparation{Config: k.admin, Generation: generation, Retire: true, Holders: holders})).Former, " ")
}

func (k *keys) testRotation(t *testing.T) {
	old := k.prepared
	k.next = decode[storage.Prepared](t, k.prepareAs(t, storage.Preparation{Config: k.admin, Generation: 1}))
	for _, user := range []storage.Credential{old.Controller, old.Node, k.next.Controller, k.next.Node} {
		h.Equal(t, "both generations work", k.works(t, k.b.machine, user), true)
	}

	config := k.admin
	config.Credential = k.next.Controller
	h.Must(t, host.Save(k.ceph.path(k.config), config))
	k.ceph.sh(t, "systemctl restart driver-one")
	for name, n := range map[string]*node{"a": k.a, "b": k.b} {
		config.Credential, config.Node = k.next.Node, name
		h.Must(t, host.Save(n.path(nodeConfig), config))
		n.sh(t, "systemctl restart driver-node")
	}
	h.Equal(t, "the mounts' users", k.a.sh(t, "grep -h . "+storage.MountsDir+"/*/"+storage.UserFile+" | sort | xargs"), old.Node.User+" "+k.next.Node.User)
	h.Contains(t, k.b.stage(t, k.image).Error(), "in use on node a")

	holder := storage.Holder{Addresses: []netip.Addr{netip.MustParseAddr(k.a.address), netip.MustParseAddr("2001:db8::1")}, Users: []string{old.Node.User}}
	h.Equal(t, "the users that are left", k.retire(t, 1, holder), old.Node.User)
	h.Equal(t, "the old controller works", k.works(t, k.a.machine, old.Controller), false)
	h.Equal(t, "the old node user works elsewhere", k.works(t, k.b.machine, old.Node), false)
	for _, command := range []string{"rados -p " + pool + " ls", "ceph status"} {
		h.Equal(t, command+" works with the old key", k.as(old.Node, command).Code == 0, false)
		h.Must(t, k.as(k.next.Node, command).Err())
	}
	k.reconnectAll(t)
	k.writesOn(t, k.image, k.folder)

	// The volumes are still this cluster's.
	spare := k.create(t, "spare", ext4)
	k.b.mount(t, spare, k.folder)
	k.b.expect(t, "1", k.folder)
	k.b.unmount(t, spare, k.folder)
	h.Must(t, k.delete(t, spare))
}

// A ledger from a backup asks for generation 0.
func (k *keys) testRestored(t *testing.T) {
	const users = "ceph auth ls 2>/dev/null | grep -A 4 ^client.coven"
	before := k.ceph.sh(t, users)
	got := decode[storage.Prepared](t, k.prepareAs(t, storage.Preparation{Config: k.admin, Retire: true}))
	h.Equal(t, "it gets the newest keys", got.Generation == 1 && got.Node == k.next.Node && got.Controller == k.next.Controller, true)
	h.Equal(t, "Ceph's users are as they were", k.ceph.sh(t, users) == before, true)
}

func (k *keys) stopWriter(t *testing.T, v volume) {
	k.writesOn(t, v)
	k.a.sh(t, "systemctl stop writer-"+v.use)
	n := k.acknowledged(t, v)
	k.a.unmount(t, v)
	k.b.mount(t, v)
	k.b.sh(t, fmt.Sprintf("seq %d >/run/wanted; head -n %[1]d %s | cmp - /run/wanted", n, v.file()))
	k.b.unmount(t, v)
	t.Logf("%s has all %d acknowledged writes", v.use, n)
}

func (k *keys) testLastMountEnds(t *testing.T) {
	k.stopWriter(t, k.folder)
	h.Equal(t, "the users that are left", k.retire(t, 1), "")
	h.Contains(t, k.a.try(program+" probe --config "+k.stored(t, k.a.machine, k.prepared.Node)).Stderr, "refuses the key")
	// The image has been mounted since before the rotation.
	k.reconnectAll(t)
	k.stopWriter(t, k.image)
	h.Must(t, k.delete(t, k.image))
}

// This is why an old user is kept for its mounts. It also shows that the steps above would notice one that went too soon.
func (k *keys) testDeletedUnderMount(t *testing.T) {
	k.a.mount(t, k.folder)
	k.a.write(t, "before", true, k.folder)
	k.ceph.sh(t, "ceph auth rm client."+k.next.Node.User)
	k.reconnectAll(t)
	k.ceph.sh(t, "timeout 60 rados -p "+pool+" ls")
	k.a.sh(t, "systemd-run --unit late sh -c 'echo after | dd conv=notrunc,fsync of="+k.folder.file()+" && touch /run/written'")
	h.Throughout(t, 20*time.Second, func() error { return h.Is("written", k.a.try("test -e /run/written").Code == 0, false) })
	k.a.sh(t, program+" drop")
}
