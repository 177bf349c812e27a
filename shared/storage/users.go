package storage

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Preparation is what "coven-ceph prepare" reads.
type Preparation struct {
	Config
	// Generation is that of the users to make. If Ceph has a later one, as after a restore, that is used.
	Generation int `json:"generation,omitempty"`
	// Retire deletes the users of earlier generations, but for those that Holders need. It
	// does nothing if Ceph has a later generation, which the nodes cannot have taken up.
	Retire  bool     `json:"retire,omitempty"`
	Holders []Holder `json:"holders,omitempty"`
}

// Holder is a machine that still needs users of earlier generations. Ceph's clients cannot change their key,
// and present it again whenever they reconnect to a monitor, so a mount needs its user for as long as it lasts.
type Holder struct {
	Addresses []netip.Addr `json:"addresses"`
	Users     []string     `json:"users"`
}

// AnyUser stands for a user that is not known.
const AnyUser = "*"

// AddressesNeeding lists the addresses from which a user must go on working.
func AddressesNeeding(holders []Holder, user string) (addresses []netip.Addr) {
	for _, h := range holders {
		if slices.Contains(h.Users, user) || slices.Contains(h.Users, AnyUser) {
			addresses = append(addresses, h.Addresses...)
		}
	}
	return addresses
}

// Prepared is what "coven-ceph prepare" prints.
type Prepared struct {
	FSID string `json:"fsid"`
	// Controller and Node are limited to the pool and the file system.
	Controller Credential `json:"controller"`
	Node       Credential `json:"node"`
	Generation int        `json:"generation,omitempty"`
	// Former names the users of earlier generations that are left.
	Former []string `json:"former,omitempty"`
}

// User is one of the two that Coven makes in Ceph for each generation.
type User struct {
	Cluster    string
	Node       bool
	Generation int
}

// Name is the user's name in Ceph, without "client.".
func (u User) Name() string {
	name := "coven-" + u.Cluster
	if u.Node {
		name += "-node"
	}
	if u.Generation > 0 {
		name += "." + strconv.Itoa(u.Generation)
	}
	return name
}

// ParseUser is the reverse of Name. It reports false for a user that is not the cluster's.
func ParseUser(cluster, name string) (User, bool) {
	role, number, _ := strings.Cut(strings.TrimPrefix(name, "coven-"+cluster), ".")
	// Anything but a plain number gives another name below.
	generation, _ := strconv.Atoi(number)
	u := User{cluster, role == "-node", generation}
	return u, u.Name() == name
}

// ControllerCapabilities are what a user needs for all of the driver's work, as
// pairs of a daemon and its capability.
func ControllerCapabilities(pool, fileSystem string) []string {
	return []string{
		"mon", `profile rbd, allow r, allow command "osd blocklist"`,
		"osd", "profile rbd pool=" + pool + ", allow rw tag cephfs data=" + fileSystem,
		"mds", "allow rwps fsname=" + fileSystem,
	}
}

// OwnControllerCapabilities are for the masters' user that Coven makes. librbd blocklists whoever a stale lock names, and a node can
// write both the lock and the image's setting that would stop this. So only the driver's own requests may blocklist. They differ
// from librbd's in naming a format.
func OwnControllerCapabilities(pool, fileSystem string) []string {
	capabilities := ControllerCapabilities(pool, fileSystem)
	capabilities[1] = `allow r, allow command "osd blocklist" with format=json`
	return capabilities
}

// NodeCapabilities are enough to attach volumes. They cannot change a quota or take a snapshot of a folder. They only
// read from the monitors, because "profile rbd" there lets a user blocklist any client and any whole address.
// If addresses are given, the capabilities hold only for a client at one of them.
func NodeCapabilities(pool, fileSystem string, only ...netip.Addr) []string {
	var networks, mon, osd, mds []string
	for _, a := range only {
		a = a.Unmap()
		networks = append(networks, " network "+netip.PrefixFrom(a, a.BitLen()).String())
	}
	if networks == nil {
		networks = []string{""}
	}
	for _, network := range networks {
		mon = append(mon, "allow r"+network+" fsname="+fileSystem)
		osd = append(osd, "profile rbd pool="+pool+network, "allow rw tag cephfs data="+fileSystem+network)
		mds = append(mds, "allow rw fsname="+fileSystem+network)
	}
	return []string{"mon", strings.Join(mon, ", "), "osd", strings.Join(osd, ", "), "mds", strings.Join(mds, ", ")}
}
