package etcd

import (
	"testing"

	"coven/shared/relation"
)

func TestAnyOtherDataIsOutdatedOnceThereWasARestore(t *testing.T) {
	founded, restored := relation.Identity{EtcdID: 1}, relation.Identity{EtcdID: 3, Replaces: 2}
	for _, c := range []struct {
		name    string
		held    uint64
		cluster relation.Identity
		want    bool
	}{
		{"no data", 0, restored, false},
		{"the restored data", 3, restored, false},
		{"the replaced data", 2, restored, true},
		{"two restores behind", 1, restored, true},
		{"a stranger's, with no restore", 9, founded, false},
	} {
		if got := outdated(c.held, c.cluster); got != c.want {
			t.Errorf("%s: outdated is %v", c.name, got)
		}
	}
}
