// Package store keeps scheduled backups at a destination: a prefix in an S3 bucket, or a folder.
//
// It is apart from package backup so that only the master's agent and the coven command link the S3 client.
package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"coven/shared/agent/api"
	"coven/shared/catalog"
)

// callTimeout bounds a call that moves no backup.
const callTimeout = 45 * time.Second

// files is a flat set of named files. A file appears whole or not at all.
type files interface {
	list(ctx context.Context) ([]api.StoredFile, error)
	put(ctx context.Context, name string, content *io.SectionReader) error
	get(ctx context.Context, name string) (io.ReadCloser, error)
	remove(ctx context.Context, name string) error
}

// Store is one destination.
type Store struct {
	Location catalog.Location
	files    files
}

// Open makes no call yet. A folder needs no access.
func Open(l catalog.Location, access api.StoreAccess) (Store, error) {
	if l.Bucket == "" {
		return Store{l, folder(l.Path)}, nil
	}
	b, err := openBucket(l, access)
	if err != nil {
		return Store{}, fmt.Errorf("cannot use %s: %w", l, err)
	}
	return Store{l, b}, nil
}

// Files lists the scheduled backups of all clusters, as they are sent to an operator.
func (s Store) Files(ctx context.Context) ([]api.StoredFile, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	all, err := s.files.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot list %s: %w", s.Location, err)
	}
	var backups []api.StoredFile
	for _, e := range Entries(all) {
		backups = append(backups, api.StoredFile{Name: e.Name(), Bytes: e.Bytes})
	}
	return backups, nil
}

// List returns the scheduled backups of all clusters, oldest first.
func (s Store) List(ctx context.Context) ([]Entry, error) {
	files, err := s.Files(ctx)
	return Entries(files), err
}

// Send copies a local file to the store, and confirms the copy.
func (s Store) Send(ctx context.Context, e Entry, path, checksum string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := s.files.put(ctx, e.Name(), io.NewSectionReader(f, 0, e.Bytes)); err != nil {
		return fmt.Errorf("cannot write to %s: %w", s.Location, err)
	}
	return s.Confirm(ctx, e, checksum)
}

// ErrLeftBehind marks a copy that failed its check, and is still in the store.
var ErrLeftBehind = errors.New("the copy stays there")

// Confirm reads a copy back, and deletes it unless it has the checksum.
func (s Store) Confirm(ctx context.Context, e Entry, checksum string) error {
	err := s.verify(ctx, e, checksum)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("cannot read the backup back from %s: %w", s.Location, err)
	// Left in place, it would be the one that a restore picks. That holds too if this master has just lost the lead.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if s.Delete(ctx, e) != nil {
		return fmt.Errorf("%w; %w as %s, since it cannot be deleted", err, ErrLeftBehind, e.Name())
	}
	return err
}

const undoTimeout = 3 * time.Second

func (s Store) verify(ctx context.Context, e Entry, checksum string) error {
	stored, err := s.files.get(ctx, e.Name())
	if err != nil {
		return err
	}
	defer stored.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, stored); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != checksum {
		return errors.New("it differs from what was written")
	}
	return nil
}

// Delete removes one backup.
func (s Store) Delete(ctx context.Context, e Entry) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := s.files.remove(ctx, e.Name()); err != nil {
		return fmt.Errorf("cannot delete %s: %w", s.Location.Join(e.Name()), err)
	}
	return nil
}

// Fetch opens the backup at a location. If that is a destination, choose picks one of the backups there.
// It returns where the backup is.
func Fetch(ctx context.Context, l catalog.Location, access api.StoreAccess, choose func([]Entry) (Entry, error)) (io.ReadCloser, catalog.Location, error) {
	l, err := resolve(ctx, l, access, choose)
	if err != nil {
		return nil, l, err
	}
	dir, name := l.Split()
	s, err := Open(dir, access)
	if err != nil {
		return nil, l, err
	}
	content, err := s.files.get(ctx, name)
	if err != nil {
		return nil, l, fmt.Errorf("cannot use backup %s: %w", l, err)
	}
	return content, l, nil
}

func resolve(ctx context.Context, l catalog.Location, access api.StoreAccess, choose func([]Entry) (Entry, error)) (catalog.Location, error) {
	_, name := l.Split()
	if _, scheduled := parseName(name); scheduled || l.Bucket == "" && !IsFolder(l.Path) {
		return l, nil
	}
	s, err := Open(l, access)
	if err != nil {
		return l, err
	}
	entries, err := s.List(ctx)
	switch {
	case err != nil:
		return l, err
	case len(entries) == 0 && l.Bucket != "" && name != "":
		// In a bucket, only trying tells a file with a name of the operator's own from an empty prefix.
		return l, nil
	case len(entries) == 0:
		return l, fmt.Errorf("%s holds no scheduled backup; name the destination as the option %s has it, or one backup", l, catalog.OptBackupDestination)
	}
	e, err := choose(entries)
	if err != nil {
		return l, fmt.Errorf("cannot choose a backup at %s: %w", l, err)
	}
	return l.Join(e.Name()), nil
}

// IsFolder reports whether a path on this machine is a folder.
func IsFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
