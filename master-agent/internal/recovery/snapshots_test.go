package recovery

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// saveSnapshots makes files of one size, each later than the one before.
func saveSnapshots(t *testing.T, dir string, size int, names ...string) (paths []string) {
	t.Helper()
	for _, name := range names {
		path, at := filepath.Join(dir, name+".db"), time.Unix(int64(1e9+len(snapshotsIn(dir))), 0)
		if err := errors.Join(os.WriteFile(path, make([]byte, size), 0o600), os.Chtimes(path, at, at)); err != nil {
			t.Fatal(err)
		}
		paths = append(paths, path)
	}
	return paths
}

func TestUpgradesAndRestoresKeepABoundedNumberOfSnapshots(t *testing.T) {
	dir := t.TempDir()
	want := saveSnapshots(t, dir, 1, "mine")
	var upgrades, restores []string
	for revision := 7; revision < 13; revision++ {
		upgrades = append(upgrades, saveSnapshots(t, dir, 1, fmt.Sprint(beforeUpgrade, revision))...)
		restores = append(restores, saveSnapshots(t, dir, 1, fmt.Sprint(beforeRestore, revision))...)
	}
	if err := errors.Join(pruneNamed(dir, beforeUpgrade, ""), pruneNamed(dir, beforeRestore, restores[0])); err != nil {
		t.Fatal(err)
	}
	want = slices.Concat(want, upgrades[3:], restores[:1], restores[3:])
	if slices.Sort(want); !slices.Equal(snapshotsIn(dir), want) {
		t.Errorf("kept %v, want %v", snapshotsIn(dir), want)
	}
}

func TestTheLastSnapshotThatFitsTheQuotaIsKept(t *testing.T) {
	dir := t.TempDir()
	kept := slices.Concat(saveSnapshots(t, dir, 100, "1", "2"), saveSnapshots(t, dir, 990, "3", "4", "5"))
	if got, want := surplus(kept, 2, 1000), []string{kept[0], kept[2]}; !slices.Equal(got, want) {
		t.Errorf("while etcd is full: deletes %v, want %v", got, want)
	}
	if got := surplus(kept, 2, 2000); !slices.Equal(got, kept[:3]) {
		t.Errorf("with a larger quota: deletes %v, want %v", got, kept[:3])
	}
}
