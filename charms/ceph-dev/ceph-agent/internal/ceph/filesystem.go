package ceph

import (
	"context"
	"encoding/json"
	"fmt"
	"time"
)

const commandTimeout = time.Minute

// Admin gives the monitor commands, as client.admin.
type Admin struct {
	Run    Runner
	Config string
}

func (a Admin) command(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	return a.Run(ctx, "ceph", append([]string{"--conf", a.Config, "--format", "json"}, args...)...)
}

// FileSystem is a CephFS file system.
type FileSystem struct {
	Name string `json:"fs_name"`
	// Standbys is how many spare metadata servers it wants.
	Standbys int `json:"standby_count_wanted"`
}

// FileSystems lists Ceph's file systems.
func (a Admin) FileSystems(ctx context.Context) ([]FileSystem, error) {
	var dump struct{ FileSystems []struct{ MDSMap FileSystem } }
	out, err := a.command(ctx, "fs", "dump")
	if err == nil {
		err = json.Unmarshal([]byte(out), &dump)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot list Ceph's file systems: %w", err)
	}
	var list []FileSystem
	for _, fs := range dump.FileSystems {
		list = append(list, fs.MDSMap)
	}
	return list, nil
}

// CreateFileSystem makes a file system with its pools. Each step is safe to repeat.
func (a Admin) CreateFileSystem(ctx context.Context, name string) error {
	meta, data := "cephfs."+name+".meta", "cephfs."+name+".data"
	for _, args := range [][]string{{"osd", "pool", "create", meta}, {"osd", "pool", "create", data}, {"fs", "new", name, meta, data}} {
		if _, err := a.command(ctx, args...); err != nil {
			return fmt.Errorf("cannot make file system %s: %w", name, err)
		}
	}
	return a.WantNoStandby(ctx, name)
}

// WantNoStandby keeps Ceph from warning that there is only one metadata server.
func (a Admin) WantNoStandby(ctx context.Context, name string) error {
	if _, err := a.command(ctx, "fs", "set", name, "standby_count_wanted", "0"); err != nil {
		return fmt.Errorf("cannot set up file system %s: %w", name, err)
	}
	return nil
}
