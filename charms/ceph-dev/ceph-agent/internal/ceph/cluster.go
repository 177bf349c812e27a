// Package ceph describes a Ceph of one monitor, manager, OSD and metadata
// server, and drives it with the distribution's programs.
package ceph

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/storage"
)

// Daemon is a kind of daemon, of which there is one each.
type Daemon string

// The daemons.
const (
	Mon Daemon = "mon"
	OSD Daemon = "osd"
	Mgr Daemon = "mgr"
	MDS Daemon = "mds"
)

// The monitor's ports, for Ceph's two protocols.
const (
	PortV2 = catalog.CephPortV2
	PortV1 = catalog.CephPortV1
)

// RunDir holds the daemons' sockets.
const RunDir = host.RunDir + "/ceph-dev"

func (d Daemon) id() string {
	if d == OSD {
		return "0"
	}
	return "dev"
}

// Socket is where the daemon answers questions about itself.
func (d Daemon) Socket() string { return filepath.Join(RunDir, string(d)+".asok") }

// Command runs the daemon in the foreground.
func (d Daemon) Command(config string) []string {
	return []string{"/usr/bin/ceph-" + string(d), "--foreground", "--conf", config, "--id", d.id()}
}

// Identity is what is chosen once for a cluster.
type Identity struct {
	FSID    string     `json:"fsid"`
	OSDUUID string     `json:"osdUUID"`
	Address netip.Addr `json:"address"`
	// Keys maps each user's name to its key.
	Keys map[string]string `json:"keys"`
}

// Cluster is an identity with the folder that holds its data.
type Cluster struct {
	Identity
	Dir string
}

const adminUser = "admin"

// user is a Ceph user. Its keyring is in home, a subfolder of the cluster's folder.
type user struct {
	name, home   string
	capabilities []setting
}

var users = []user{
	{"mon.", "", []setting{{"mon", "allow *"}}},
	{"client." + adminUser, ".", []setting{{"mon", "allow *"}, {"mgr", "allow *"}, {"osd", "allow *"}, {"mds", "allow *"}}},
	{"osd." + OSD.id(), string(OSD), []setting{{"mon", "allow profile osd"}, {"mgr", "allow profile osd"}, {"osd", "allow *"}}},
	{"mgr." + Mgr.id(), string(Mgr), []setting{{"mon", "allow profile mgr"}, {"osd", "allow *"}, {"mds", "allow *"}}},
	{"mds." + MDS.id(), string(MDS), []setting{{"mon", "allow profile mds"}, {"mgr", "allow profile mds"}, {"osd", "allow *"}, {"mds", "allow *"}}},
}

func newIdentity(address netip.Addr) Identity {
	id := Identity{FSID: newUUID(), OSDUUID: newUUID(), Address: address, Keys: map[string]string{}}
	for _, u := range users {
		id.Keys[u.name] = newKey()
	}
	return id
}

func random() []byte {
	b := make([]byte, 16)
	_, _ = rand.Read(b) // It never fails.
	return b
}

func newUUID() string {
	b := random()
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// newKey encodes a secret as Ceph does: its type, time and length come first.
func newKey() string {
	const aes = 1
	secret := random()
	key := binary.LittleEndian.AppendUint16(nil, aes)
	key = binary.LittleEndian.AppendUint32(key, uint32(time.Now().Unix()))
	key = binary.LittleEndian.AppendUint32(key, 0)
	key = binary.LittleEndian.AppendUint16(key, uint16(len(secret)))
	return base64.StdEncoding.EncodeToString(append(key, secret...))
}

// Admin is the credential of client.admin.
func (id Identity) Admin() storage.Credential {
	return storage.Credential{User: adminUser, Key: id.Keys["client."+adminUser]}
}

// Monitor is the monitor's address. With no port, clients use either protocol.
func (id Identity) Monitor() string {
	if id.Address.Is6() {
		return "[" + id.Address.String() + "]"
	}
	return id.Address.String()
}

func (id Identity) monitorVector() string {
	return fmt.Sprintf("[v2:%s:%d,v1:%[1]s:%[3]d]", id.Monitor(), PortV2, PortV1)
}

func (c Cluster) path(name ...string) string {
	return filepath.Join(append([]string{c.Dir}, name...)...)
}

func (c Cluster) keyring(users ...user) []byte {
	var sections []section
	for _, u := range users {
		s := section{u.name, []setting{{"key", c.Keys[u.name]}}}
		for _, capability := range u.capabilities {
			s.settings = append(s.settings, setting{"caps " + capability.name, `"` + capability.value + `"`})
		}
		sections = append(sections, s)
	}
	return []byte(strings.TrimPrefix(render(sections), "\n"))
}

// Keyrings are those of all users but the monitor, which keeps its own.
func (c Cluster) Keyrings() (files []host.File) {
	for _, u := range users {
		if u.home != "" {
			files = append(files, host.Secret(c.path(u.home, "keyring"), c.keyring(u)))
		}
	}
	return files
}
