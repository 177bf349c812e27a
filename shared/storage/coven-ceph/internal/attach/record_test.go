package attach

import (
	"errors"
	"path/filepath"
	"reflect"
	"testing"

	"coven/shared/host"
	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/volume"
)

func TestTheAgentReadsTheRecords(t *testing.T) {
	dir := t.TempDir()
	r := &record{Handle: volume.Handle{Kind: storage.RBD, Store: "pool", Name: "image"}, Targets: map[string]bool{"/target": false}}
	err := errors.Join(
		host.Save(filepath.Join(dir, "new", storage.RecordFile), r),
		host.Secret(filepath.Join(dir, "new", storage.UserFile), []byte("node.1")).Write(),
		host.Secret(filepath.Join(dir, "new", storage.StaleLockFile), []byte("client.7")).Write(),
		host.Save(filepath.Join(dir, "old", storage.RecordFile), r),
	)
	want := []storage.Mount{
		{Handle: r.Handle.String(), User: "node.1", StaleLock: "client.7", Targets: []string{"/target"}},
		{Handle: r.Handle.String(), User: storage.AnyUser, Targets: []string{"/target"}},
	}
	if got := storage.ReadMounts(dir); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
