package node

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/agent/phase"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/storage"
)

func TestMountsWithOldKeysAreReported(t *testing.T) {
	logs := func() []string {
		return []string{"/logs/shop_db-0_uid1", "/logs/shop_web_uid2", "/logs/shop_cache_uid3"}
	}
	current := storage.Mount{Handle: "rbd:p/a", User: "new", Targets: []string{"/pods/uid2/mount"}, StaleLock: "client.7"}
	old, unknown := storage.Mount{User: "old", Targets: []string{"/pods/uid1/mount"}}, storage.Mount{User: storage.AnyUser, Targets: []string{"/publish/uid3"}}
	for name, c := range map[string]struct {
		former      []string
		mounts      []storage.Mount
		users, pods string
	}{
		"all are new":                       {[]string{"old"}, []storage.Mount{current}, "[]", ""},
		"some are old":                      {[]string{"old"}, []storage.Mount{old, current, unknown, old}, "[* old]", "of shop/db-0, shop/cache;"},
		"an older driver's, with no change": {nil, []storage.Mount{current, unknown}, "[*]", ""},
	} {
		p, bag := &phase.Pass{}, relation.CephBag{OtherUsers: []string{"gone"}}
		p.View.Storage = &ledger.Storage{Node: ledger.CephUser{Name: "new"}, Former: c.former}
		reportMounts(p, &bag, c.mounts, logs)
		if bag.User != "new" || fmt.Sprint(bag.OtherUsers) != c.users || fmt.Sprint(bag.StaleLocks) != "[{rbd:p/a client.7}]" {
			t.Errorf("%s: the bag is %+v", name, bag)
		}
		if warned := p.Record.Conditions; (len(warned) > 0) != (c.pods != "") || !strings.Contains(fmt.Sprint(warned), c.pods) {
			t.Errorf("%s: the warnings are %v", name, warned)
		}
	}
}
