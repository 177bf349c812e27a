// Package ceph describes a Ceph of one monitor, manager, OSD and metadata
// server, and drives it with the distribution's programs.
package ceph

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/pki"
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

// Identity is what is chosen for a cluster. Only the administrator's key ever changes.
type Identity struct {
	FSID    string     `json:"fsid"`
	OSDUUID string     `json:"osdUUID"`
	Address netip.Addr `json:"address"`
	// Keys maps each user's name to its key.
	Keys map[string]string `json:"keys"`
	// AdminGeneration is the last rotation for which the administrator's key was replaced.
	AdminGeneration int `json:"adminGeneration,omitempty"`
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
	id := Identity{FSID: string(uuid.NewUUID()), OSDUUID: string(uuid.NewUUID()), Address: address, Keys: map[string]string{}}
	for _, u := range users {
		id.Keys[u.name] = newKey()
	}
	return id
}

// newKey encodes a secret as Ceph does: its type, time and length come first.
func newKey() string {
	const aes = 1
	secret := pki.RandomBytes(16)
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
	return fmt.Sprintf("[v2:%s:%d,v1:%[1]s:%[3]d]", id.Monitor(), catalog.CephPortV2, catalog.CephPortV1)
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
