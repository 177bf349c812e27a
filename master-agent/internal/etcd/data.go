package etcd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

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

// HasData reports whether the machine holds a member's log.
func HasData() bool {
	// The pattern is well formed, which is all that Glob can object to.
	logs, _ := filepath.Glob(memberDir + "/wal/*.wal")
	return len(logs) > 0
}

// heldID is the cluster whose data the machine holds, or zero.
func heldID() uint64 {
	if id, err := host.Load[uint64](kubeadm.EtcdMarker); err == nil && HasData() {
		return id
	}
	return 0
}

// Holds reports whether the machine's data is that of a cluster.
func Holds(cluster ledger.Identity) bool { return cluster.EtcdID != 0 && heldID() == cluster.EtcdID }

// Outdated reports whether a restore has replaced the data that the machine holds.
// served says that the unit has been a master of the cluster. It may then have missed
// several restores, or made one that another overtook; other data is a stranger's.
func Outdated(cluster ledger.Identity, served bool) bool {
	return outdated(heldID(), cluster, served)
}

func outdated(held uint64, cluster ledger.Identity, served bool) bool {
	return held != 0 && cluster.Replaces != 0 && held != cluster.EtcdID && (served || held == cluster.Replaces)
}

// markStaged records whose data is staged.
func markStaged(cluster uint64) error {
	return host.Save(filepath.Join(stagingDir, "member", filepath.Base(kubeadm.EtcdMarker)), cluster)
}

// FoundingLedger returns the ledger that Found left with the data.
func FoundingLedger() (ledger.Signed, error) {
	return host.Load[ledger.Signed](filepath.Join(memberDir, foundingFile))
}

// SetAside moves the member's data to DroppedDir.
func SetAside() error { return move(memberDir, DroppedDir) }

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
