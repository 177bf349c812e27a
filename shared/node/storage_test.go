package node

import (
	"testing"

	"coven/shared/host"
	"coven/shared/ledger"
)

func TestCephsNamesSurviveANewCA(t *testing.T) {
	l := ledger.Ledger{Cluster: ledger.Identity{ID: ledger.NewClusterID("first")}}
	want := host.Digest([]byte("first"))[:12]
	for _, ca := range []string{"first", "second"} {
		if got := DriverConfig(l, ledger.Storage{}).Cluster; got != want || !l.TrustsCA(ca) {
			t.Errorf("with the %s CA, the cluster is %s to Ceph, not %s; it trusts that CA: %t", ca, got, want, l.TrustsCA(ca))
		}
		l.CAHash = host.Digest([]byte("second"))
	}
	if l.TrustsCA("first") {
		t.Error("the replaced CA is still trusted")
	}
}
