package restore

import (
	"os"
	"testing"
	"time"

	"coven/cli/model"
	"coven/shared/backup/store"
	"coven/shared/host"
)

func TestAnInterruptedRestoreKeepsItsBackup(t *testing.T) {
	home := model.Home{Dir: t.TempDir()}
	entries := []store.Entry{
		{Series: store.Series{Model: "shop", Cluster: "aaaaaaaaaaaa", Etcd: "00000001"}, Taken: time.Unix(1000, 0)},
		{Series: store.Series{Model: "shop", Cluster: "aaaaaaaaaaaa", Etcd: "00000002"}, Taken: time.Unix(2000, 0)},
	}
	if got, err := (Source{}).choose(home, entries); err == nil {
		t.Errorf("with no folder got %v; want a refusal to choose", got)
	}
	m, err := home.At("shop")
	if err == nil {
		err = os.MkdirAll(m.Dir, 0o700)
	}
	if err == nil {
		err = host.Save(m.Path(model.JournalFile), journal{Name: entries[0].Name()})
	}
	if err != nil {
		t.Fatal(err)
	}
	if got, err := (Source{}).choose(home, entries); err != nil || got != entries[0] {
		t.Errorf("got %v, %v; want the one that the restore began with", got, err)
	}
}
