package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Agreement is how a member's data compares with that of the others.
type Agreement int

const (
	// Undecided means that no other member could be asked, or that no majority says who is wrong.
	Undecided Agreement = iota
	// Agreed means that all who were asked hold the same data.
	Agreed
	// Outvoted means that two or more others hold the same data, and this member does not.
	Outvoted
)

func agreement(own uint32, others []uint32) Agreement {
	switch {
	case len(others) == 0 || slices.Min(others) != slices.Max(others):
		return Undecided
	case own == others[0]:
		return Agreed
	case len(others) > 1:
		return Outvoted
	}
	return Undecided
}

// Compare has a member and some others each hash all their data, as of one revision.
func (p *Pool) Compare(ctx context.Context, own *Client, others Members) (Agreement, error) {
	s, err := own.Status(ctx)
	if err != nil {
		return Undecided, err
	}
	mine, err := own.maintenance().HashKV(ctx, "", s.Revision)
	if err != nil {
		return Undecided, fmt.Errorf("cannot hash this member's data: %w", err)
	}
	var hashes []uint32
	for _, m := range others {
		c, err := p.At(m.Address)
		if err != nil {
			return Undecided, err
		}
		theirs, err := c.maintenance().HashKV(ctx, "", s.Revision)
		if err == nil && theirs.CompactRevision != mine.CompactRevision {
			err = errors.New("its history was compacted to another revision")
		}
		if err != nil {
			return Undecided, fmt.Errorf("cannot compare with the member at %s: %w", m.Address, err)
		}
		hashes = append(hashes, theirs.Hash)
	}
	return agreement(mine.Hash, hashes), nil
}

// Running reports whether a process has the machine's database open, as etcd has from its start on.
func Running() bool {
	db, err := os.Open(databaseFile)
	if err != nil {
		return false
	}
	defer db.Close()
	return unix.Flock(int(db.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
}

// Differs is the damage of a member that is Outvoted.
const Differs = "it differs from what the other members hold"

// FindDamage tells why the data of the machine's stopped member is unusable, or ""
// if it is sound. It runs etcd on a copy, with none of the operator's flags.
func (p *Pool) FindDamage(ctx context.Context, self Member, others Members) (damage string, err error) {
	defer func() { err = errors.Join(err, os.RemoveAll(stagingDir)) }()
	if err := stageCopy(); err != nil {
		return "", err
	}
	var found Agreement
	err = p.runAlone(ctx, self, []string{"--force-new-cluster"}, func(ctx context.Context, c *Client) (err error) {
		found, err = p.Compare(ctx, c, others)
		return err
	})
	if found == Outvoted {
		return Differs, nil
	}
	crash, crashed := errors.AsType[*crashError](err)
	if !crashed {
		return "", err
	}
	// The data is to blame only if the same etcd runs on an empty folder.
	if err = clearStaging(); err == nil {
		err = p.runAlone(ctx, self, []string{"--initial-cluster-state=new"}, func(context.Context, *Client) error { return nil })
	}
	if err != nil {
		return "", err
	}
	return "etcd cannot start on it" + crash.words, nil
}
