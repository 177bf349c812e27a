package store

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"coven/shared/agent/api"
	"coven/shared/ledger"
)

var (
	shop     = Series{Model: "shop", Cluster: "aaaaaaaaaaaa", Etcd: "00000001"}
	restored = Series{Model: "shop", Cluster: "aaaaaaaaaaaa", Etcd: "00000002"}
	namesake = Series{Model: "shop", Cluster: "bbbbbbbbbbbb", Etcd: "00000003"}
	blog     = Series{Model: "blog", Cluster: "cccccccccccc", Etcd: "00000004"}
)

// inTurn returns one backup an hour, of each series in turn.
func inTurn(series ...Series) (entries []Entry) {
	for hour, s := range series {
		entries = append(entries, Entry{Series: s, Taken: time.Date(2027, 1, 2, hour, 0, 0, 0, time.UTC), Bytes: 1})
	}
	return entries
}

func TestOnlyWholeNamesAreScheduledBackups(t *testing.T) {
	series := SeriesOf(ledger.Key{0xab, 1}, ledger.Ledger{Model: "my-shop/2", Cluster: ledger.Identity{EtcdID: 0x1234567800000abc}})
	want := inTurn(series, blog)
	name := want[0].Name()
	if name != "my-shop-2-20270102T000000Z-ab0100000000-00000abc.backup" {
		t.Errorf("the name is %s", name)
	}
	files := []api.StoredFile{{Name: want[1].Name(), Bytes: 1}, {Name: name, Bytes: 1}, {Name: inTurn(shop)[0].Name()}}
	for _, other := range []string{name + ".keep", "." + name + ".partial-1", "old/" + name, "copy of " + name, name + "\n", strings.Replace(name, "0102", "1340", 1), "shop.backup"} {
		files = append(files, api.StoredFile{Name: other, Bytes: 1})
	}
	if got := Entries(files); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestNewestGuessesNoCluster(t *testing.T) {
	const several, copied = "several clusters", "restored copy"
	for name, c := range map[string]struct {
		known   Series
		entries []Entry
		hour    int
		refusal string
	}{
		"one cluster":                         {entries: inTurn(shop, shop), hour: 1},
		"two, with nothing known":             {entries: inTurn(shop, blog), refusal: several},
		"two, by name":                        {known: Series{Model: "shop"}, entries: inTurn(shop, blog)},
		"two of one name":                     {known: Series{Model: "shop"}, entries: inTurn(shop, namesake), refusal: several},
		"two of one name, by key":             {known: shop, entries: inTurn(shop, shop, namesake), hour: 1},
		"after a restore, or a drill":         {entries: inTurn(shop, shop, restored), refusal: copied},
		"after a restore that is known":       {known: restored, entries: inTurn(shop, restored), hour: 1},
		"before the first since a restore":    {known: restored, entries: inTurn(shop, shop), hour: 1},
		"a copy that wrote last":              {known: shop, entries: inTurn(shop, restored), refusal: copied},
		"a copy that wrote earlier":           {known: shop, entries: inTurn(shop, restored, shop), hour: 2},
		"a copy beside it, and nothing known": {entries: inTurn(shop, restored, shop), refusal: copied},
	} {
		got, err := c.known.Newest(c.entries)
		switch {
		case c.refusal == "" && (err != nil || got != c.entries[c.hour]):
			t.Errorf("%s: got %v, %v", name, got, err)
		case c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal) || !strings.Contains(err.Error(), c.entries[len(c.entries)-1].Name())):
			t.Errorf("%s: got %v; want a refusal that names the newest", name, err)
		}
	}
}
