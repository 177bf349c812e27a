package ceph

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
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

const socketTimeout = 10 * time.Second

// Serving returns nil if the daemon does its work, and otherwise an error with
// its state. It starts no process. The manager has no such state.
func (d Daemon) Serving(ctx context.Context) error {
	command, want := "status", "active"
	switch d {
	case Mon:
		command, want = "mon_status", "leader"
	case MDS:
		want = "up:active"
	}
	state, err := askState(ctx, d.Socket(), command)
	switch {
	case err != nil:
		return fmt.Errorf("it does not answer: %w", err)
	case state != want:
		return fmt.Errorf("its state is %s", state)
	}
	return nil
}

// askState speaks the admin socket's protocol: a command that ends with a zero
// byte, and an answer that starts with its length.
func askState(ctx context.Context, socket, command string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, socketTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if _, err := fmt.Fprintf(conn, `{"prefix":%q,"format":"json"}`+"\x00", command); err != nil {
		return "", err
	}
	var length uint32
	if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(conn, int64(length)))
	if err != nil {
		return "", err
	}
	// A daemon that is starting does not know the command yet, and answers with plain text.
	var answer struct{ State string }
	if json.Unmarshal(data, &answer) != nil || answer.State == "" {
		return "starting", nil
	}
	return answer.State, nil
}
