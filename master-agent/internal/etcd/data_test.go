package etcd

import (
	"testing"

	"coven/shared/ledger"
)

func TestOutdatedTellsReplacedDataFromAStrangers(t *testing.T) {
	founded, restored := ledger.Identity{EtcdID: 1}, ledger.Identity{EtcdID: 3, Replaces: 2}
	for _, c := range []struct {
		name         string
		held         uint64
		cluster      ledger.Identity
		served, want bool
	}{
		{"no data", 0, restored, true, false},
		{"the restored data", 3, restored, true, false},
		{"the replaced data", 2, restored, false, true},
		{"two restores behind", 1, restored, true, true},
		{"a stranger's, on a new master", 9, restored, false, false},
		{"a stranger's, with no restore", 9, founded, true, false},
	} {
		if got := (Data{Cluster: c.held}).Outdated(c.cluster, c.served); got != c.want {
			t.Errorf("%s: outdated is %v", c.name, got)
		}
	}
}
