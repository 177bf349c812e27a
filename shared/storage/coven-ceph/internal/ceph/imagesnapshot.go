//go:build ceph

package ceph

import (
	"context"
	"encoding/binary"
	"slices"
	"syscall"
	"time"

	"github.com/ceph/go-ceph/rados"
	"github.com/ceph/go-ceph/rbd"
	"google.golang.org/grpc/codes"

	"coven/shared/storage/coven-ceph/internal/volume"
)

// maxImageSnapshots is the limit of the kernel's client.
const maxImageSnapshots = 510

// imageSnapshots is the snapshotStore of a pool.
type imageSnapshots struct {
	pool    pool
	records snapshotRecords
}

// imageSnapshot is one of an image's snapshots.
type imageSnapshot struct {
	id   uint64
	name string
	size int64
	// trashed is set for a snapshot that is half removed, or that Ceph keeps for a clone that was made by hand.
	trashed bool
}

func (i image) snapshots() (all []imageSnapshot, err error) {
	listed, err := i.rbd.GetSnapshotNames()
	if err != nil {
		return nil, err
	}
	for _, entry := range listed {
		namespace, err := i.rbd.GetSnapNamespaceType(entry.Id)
		s := imageSnapshot{entry.Id, entry.Name, int64(entry.Size), namespace == rbd.SnapNamespaceTypeTrash}
		if err == nil && s.trashed {
			s.name, err = i.rbd.GetSnapTrashNamespace(entry.Id)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, s)
	}
	return all, nil
}

// listSnapshots is empty for an image that does not exist.
func (p pool) listSnapshots(name string) (all []imageSnapshot, err error) {
	err = p.withImage(name, func(i image) (err error) {
		all, err = i.snapshots()
		return err
	})
	return all, unlessNotFound(err)
}

func (store imageSnapshots) volumeSize(h volume.Handle) (int64, error) {
	return store.pool.findImage(h.Name)
}

func (store imageSnapshots) findSnapshot(s volume.Snapshot) (info volume.SnapshotInfo, err error) {
	err = store.pool.withImage(s.Volume.Name, func(i image) error {
		all, err := i.snapshots()
		if err != nil {
			return err
		}
		n := slices.IndexFunc(all, func(one imageSnapshot) bool { return one.name == s.Name && !one.trashed })
		if n < 0 {
			return errNoSnapshot(s)
		}
		taken, err := i.rbd.GetSnapTimestamp(all[n].id)
		info = volume.SnapshotInfo{Size: all[n].size, Created: time.Unix(taken.Sec, taken.Nsec)}
		return err
	})
	return info, err
}

// addSnapshot writes the snapshot straight into the image's header, as librbd does for an image that has no lock.
// For one that has, librbd would ask the lock's owner to do it, and the kernel's client refuses.
func (store imageSnapshots) addSnapshot(s volume.Snapshot) error {
	p := store.pool
	return p.withImage(s.Volume.Name, func(i image) error {
		if all, err := i.snapshots(); err != nil {
			return err
		} else if len(all) >= maxImageSnapshots {
			return volume.Errorf(codes.FailedPrecondition, "the image has %d snapshots, and the kernel maps none that has more; delete some", len(all))
		}
		switch needed, err := i.needsOwner(); {
		case err != nil:
			return err
		case needed:
			return p.throughOwner(s.Volume.Name, "get a snapshot", func(opened *rbd.Image) error {
				_, err := opened.CreateSnapshot(s.Name)
				return err
			})
		}
		id, err := newSnapshotID(p.io)
		if err != nil {
			return err
		}
		op := rados.CreateWriteOp()
		defer op.Release()
		op.AssertExists()
		op.Exec("rbd", "snapshot_add", encodeSnapshot(s.Name, id))
		switch err := p.operate(op, i.header()); {
		case isErrno(err, syscall.ESTALE):
			return volume.Errorf(codes.Aborted, "another snapshot was taken meanwhile; try again")
		case isErrno(err, syscall.EDQUOT):
			return volume.Errorf(codes.FailedPrecondition, `the image is at its limit of snapshots, or the pool at its quota; delete some, or see "rbd snap limit"`)
		default:
			return err
		}
	})
}

// encodeSnapshot is the input of the OSDs' method rbd.snapshot_add: the name, the ID and the namespace.
func encodeSnapshot(name string, id uint64) []byte {
	order := binary.LittleEndian
	data := order.AppendUint64(append(order.AppendUint32(nil, uint32(len(name))), name...), id)
	// The namespace is a structure of version 1, compatible with version 1, whose 4 bytes are its type.
	return order.AppendUint32(order.AppendUint32(append(data, 1, 1), 4), uint32(rbd.SnapNamespaceTypeUser))
}

// settleSnapshot makes the image's writer reread the header. Until it has, its writes also change the snapshot.
func (store imageSnapshots) settleSnapshot(s volume.Snapshot) error {
	return store.pool.withImage(s.Volume.Name, func(i image) error {
		if err := i.announce(); isErrno(err, syscall.ETIMEDOUT) {
			return volume.Errorf(codes.Aborted, "a client of the image does not answer; allow 30 seconds if it crashed")
		} else if err != nil {
			return err
		}
		// The owner of a lock gets no notification once its watch has expired, and may only be cut off.
		locks, err := i.locks()
		if err != nil || !slices.ContainsFunc(locks, func(l volume.Lock) bool { return !l.Alive && !l.Manual }) {
			return err
		}
		err = i.eachLock(func(lock volume.Lock, claim volume.Claim) error {
			return i.evictFor(lock, claim, volume.Claim{Cluster: claim.Cluster}, nil)
		})
		if err != nil {
			return volume.Errorf(codes.Aborted, "the image's writer does not answer: %w", err)
		}
		return nil
	})
}

func (store imageSnapshots) removeSnapshot(_ context.Context, s volume.Snapshot) error {
	p, name := store.pool, s.Volume.Name
	all, err := p.listSnapshots(name)
	if err != nil {
		return err
	}
	for _, one := range all {
		if one.name != s.Name {
			continue
		}
		switch err := removeSnapshotByID(p.io, name, one.id); {
		case isErrno(err, syscall.EBUSY):
			return volume.Errorf(codes.FailedPrecondition, `it was protected by hand; run "rbd snap unprotect"`)
		case isErrno(err, syscall.EROFS):
			return errAttached("lose a snapshot")
		case ignoring(syscall.ENOENT, err) != nil:
			return err
		}
	}
	if all, err = p.listSnapshots(name); err != nil {
		return err
	}
	if slices.ContainsFunc(all, func(one imageSnapshot) bool { return one.name == s.Name }) {
		return volume.Errorf(codes.FailedPrecondition, `images were cloned from it by hand; list them with "rbd children --all", and flatten or remove them`)
	}
	return p.deleteImage(store.records, s.Volume, func(state volume.State) bool { return state == volume.Deleting })
}
