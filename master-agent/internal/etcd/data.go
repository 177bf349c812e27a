package etcd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node/kubeadm"
)

const (
	memberDir = kubeadm.EtcdDataDir + "/member"
	// stagingDir is inside the data folder, which may be a disk of its own.
	stagingDir = kubeadm.EtcdDataDir + "/staging"
	// DroppedDir keeps the data of a member that etcd dropped.
	DroppedDir = kubeadm.EtcdDataDir + "/dropped"
	// foundingFile carries the founding ledger along with the data, so that one
	// rename founds the cluster and leaves the proof.
	foundingFile = "coven-founding.json"
)

// ErrForeignData blocks a master whose data folder belongs to another cluster.
var ErrForeignData = health.Blocked(codeForeignData, "%s holds etcd data that is not this model's", kubeadm.EtcdDataDir).WithFix("move it away")

const codeForeignData health.Code = "etcd-foreign-data"

// HasData reports whether the machine holds a member's log.
func HasData() bool { return len(host.Glob(memberDir+"/wal/*.wal")) > 0 }

// Folder is this machine's data folder for etcd.
type Folder struct{}

// Data describes what the folder holds.
type Data struct {
	Present bool
	// Cluster is the ID of the etcd cluster that the data belongs to; it is zero if that is not known.
	Cluster uint64
}

// Data looks at the folder.
func (Folder) Data() Data {
	if !HasData() {
		return Data{}
	}
	// Data that has no marker is not Coven's.
	id, _ := host.Load[uint64](kubeadm.EtcdMarker)
	return Data{Present: true, Cluster: id}
}

// Of reports whether the data is that of a cluster.
func (d Data) Of(cluster ledger.Identity) bool {
	return cluster.EtcdID != 0 && d.Cluster == cluster.EtcdID
}

// Outdated reports whether a restore has replaced the data. served says that the unit
// has been a master of the cluster. Such a unit may have missed several restores, or made
// one that another overtook. On any other unit, unknown data belongs to someone else.
func (d Data) Outdated(cluster ledger.Identity, served bool) bool {
	return d.Cluster != 0 && cluster.Replaces != 0 && !d.Of(cluster) && (served || d.Cluster == cluster.Replaces)
}

// markStaged records whose data is staged.
func markStaged(cluster uint64) error {
	return host.Save(filepath.Join(stagingDir, "member", filepath.Base(kubeadm.EtcdMarker)), cluster)
}

// FoundingLedger returns the ledger that Found left with the data.
func (Folder) FoundingLedger() (ledger.Signed, error) {
	return host.Load[ledger.Signed](filepath.Join(memberDir, foundingFile))
}

// SetAside moves the member's data to DroppedDir.
func (Folder) SetAside() error { return move(memberDir, DroppedDir) }

// adopt makes the staged data the member's.
func adopt() error {
	if HasData() {
		return fmt.Errorf("%s holds a member's data already", memberDir)
	}
	return errors.Join(move(stagingDir+"/member", memberDir), os.RemoveAll(stagingDir))
}

func move(from, to string) error {
	err := os.RemoveAll(to)
	if err == nil {
		err = os.Rename(from, to)
	}
	if err == nil {
		err = host.SyncDir(filepath.Dir(to))
	}
	if err != nil {
		return fmt.Errorf("cannot move etcd's data: %w", err)
	}
	return nil
}
