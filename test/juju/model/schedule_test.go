package model

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"coven/test/juju/charmtest"
)

func TestOrderOfANewUnit(t *testing.T) {
	for version, follower := range map[string][]string{Juju3: {"leader-settings-changed"}, Juju4: nil} {
		w := newWorld(t, Config{Version: version})
		w.must(w.deploy(twoAndOne))
		w.rest(nil)
		_, err := w.AddUnit("db", 1)
		w.must(err)
		joins := []string{"ring-relation-joined db/2", "ring-relation-changed db/2"}
		equal(t, w.rest(nil), hooks{
			"db/0": joins, "db/1": joins,
			"web/0": {"store-relation-joined db/2", "store-relation-changed db/2"},
			"db/2": slices.Concat([]string{"install", "ring-relation-created", "clients-relation-created"}, follower, []string{
				"config-changed", "start",
				"ring-relation-joined db/0", "ring-relation-changed db/0", "ring-relation-joined db/1", "ring-relation-changed db/1",
				"clients-relation-joined web/0", "clients-relation-changed web/0",
			}),
		})
		equal(t, w.Hooks("web/0")[:5], []string{"install", "store-relation-created", "leader-elected", "config-changed", "start"})
		equal(t, strings.Contains(w.do("db/0", "relation-get -r 0 - db/1"), "private-address"), version == Juju3)
	}
}

func TestRemovingTheLeader(t *testing.T) {
	w := settled(t)
	w.must(w.RemoveUnit("db/0", false))
	equal(t, w.Leader("db"), "db/0")
	equal(t, w.rest(func(c *Context) {
		if c.hook.kind == departed && !slices.Contains(c.Env(""), "JUJU_DEPARTING_UNIT=db/0") {
			t.Errorf("%s has %q", c, c.Env(""))
		}
		if c.hook.kind == broken || c.hook.kind == stop {
			w.prints(c, "relation-ids clients --format=json", "[]")
		}
	}), hooks{
		"db/0":  {"ring-relation-departed db/1", "clients-relation-departed web/0", "clients-relation-broken", "stop", "remove"},
		"db/1":  {"leader-elected", "ring-relation-departed db/0"},
		"web/0": {"store-relation-departed db/0"},
	})
	equal(t, w.Leader("db"), "db/1")
	equal(t, w.Machines(), []string{"1", "2"})
	equal(t, w.do("web/0", "relation-get -r 1 ingress-address db/0"), "10.0.0.10")
}

func TestForcedRemoval(t *testing.T) {
	w := settled(t)
	w.KeepMachines = true
	c := w.enter("db/1")
	w.must(w.RemoveUnit("db/1", true))
	w.fails(c, "is-leader", "shut down")
	w.Finish(c, Exit{Code: 137})
	equal(t, w.rest(nil), hooks{"db/0": {"ring-relation-departed db/1"}, "web/0": {"store-relation-departed db/1"}})
	equal(t, len(w.Machines()), 3)
}

func TestRemovingARelation(t *testing.T) {
	w := settled(t)
	w.must(w.RemoveRelation("web", "db:clients"))
	equal(t, w.rest(nil)["web/0"], []string{"store-relation-departed db/0", "store-relation-departed db/1", "store-relation-broken"})
	w.must(w.Integrate("web", "db"))
	equal(t, w.rest(nil)["db/1"], []string{"clients-relation-created", "clients-relation-joined web/0", "clients-relation-changed web/0"})
	w.fails(w.enter("web/0"), "relation-list -r store:1", "relation not found")
}

func TestConfigAndRefresh(t *testing.T) {
	w := settled(t)
	w.must(w.Configure("db", map[string]string{"size": "1"}))
	equal(t, w.rest(nil), hooks{})
	w.must(w.Configure("db", map[string]string{"size": "2"}))
	equal(t, w.rest(nil), hooks{"db/0": {"config-changed"}, "db/1": {"config-changed"}})
	if w.Configure("db", map[string]string{"size": "big"}) == nil {
		t.Error("text passes as a number")
	}

	c, err := ReadCharm(w.dir+"/db.charm", w.dir)
	w.must(err)
	w.must(w.Refresh("db", c))
	upgrade := []string{"upgrade-charm", "config-changed"}
	equal(t, w.rest(func(run *Context) { equal(t, run.Charm == c, true) }), hooks{"db/0": upgrade, "db/1": upgrade})
	w.must(w.AttachResource("db", "data", charmtest.File(t, w.dir, "new.txt", "")))
	equal(t, w.rest(nil), hooks{"db/0": upgrade, "db/1": upgrade})
	equal(t, w.do("db/1", "resource-get data"), "/var/lib/juju/agents/unit-db-1/resources/data/data.txt")
}

func TestFailedHook(t *testing.T) {
	w := settled(t)
	w.must(w.Configure("db", map[string]string{"size": "2"}))
	w.Finish(w.next("db/0", "config-changed"), Exit{Code: 1})
	w.violated("hook failed")
	equal(t, w.Stuck(), "db/0")
	equal(t, w.Status().Units["db/0"].FailedHook, "config-changed")

	w.must(w.RemoveUnit("db/0", false))
	w.exec("db/0", "db/0", "true")
	_, err := w.Run("db/0", "dump", nil)
	w.must(err)
	equal(t, w.rest(nil)["db/0"], []string{"juju-exec", "dump"})

	w.AllowFailure("db/0", "config-changed")
	w.must(w.Resolve("db/0", true))
	w.Finish(w.next("db/0", "config-changed"), Exit{Code: 1})
	equal(t, w.Stuck(), "")
	w.must(w.Resolve("db/0", false))
	w.next("db/0", "ring-relation-departed")
}

func TestLeadershipMovesInMidHook(t *testing.T) {
	w := settled(t)
	c := w.enter("db/0")
	w.ok(c, "relation-set -r 0 --app founder=db/0")
	w.ok(c, "relation-set -r 0 mine=1")
	equal(t, c.AppWrites(), map[string]string{"founder": "db/0"})
	w.must(w.Elect("db/1"))
	w.Finish(c, Exit{})
	c = w.next("db/0", "update-status")
	w.prints(c, "relation-get -r 0 --app --format=json - db", "{}")
	w.prints(c, "relation-get -r 0 mine db/0", "")
	w.Finish(c, Exit{})
	equal(t, w.rest(nil), hooks{"db/0": {"leader-settings-changed"}, "db/1": {"leader-elected"}})

	c = w.enter("db/1")
	w.must(w.Elect("db/0"))
	w.fails(c, "relation-set -r 0 --app founder=db/1", "cannot write relation settings")
	w.Finish(c, Exit{Code: 1})
	w.next("db/1", "update-status")
}

func TestControllerDown(t *testing.T) {
	w := settled(t)
	c := w.enter("db/0")
	waiting := w.exec("db/0", "db/0", "true").Job
	w.must(w.UpdateStatus("db/1"))
	w.SetController(false)
	w.fails(c, "is-leader", "shut down")
	w.Finish(c, Exit{Code: 1})
	equal(t, waiting.Reply().Code, 1)
	equal(t, w.exec("db/1", "db/1", "true").Code, 1)
	equal(t, w.rest(nil), hooks{})
	w.SetController(true)
	equal(t, w.rest(nil), hooks{"db/0": {"update-status"}, "db/1": {"update-status"}})
}

func TestPowerCut(t *testing.T) {
	w := settled(t)
	c := w.enter("db/0")
	_, err := w.SetPower("db/0", false)
	w.must(err)
	w.Finish(c, Exit{Code: 137})
	equal(t, w.Status().Units["db/0"].Agent, "lost")
	equal(t, w.rest(nil), hooks{"db/1": {"leader-elected"}})
	_, err = w.SetPower("db/0", true)
	w.must(err)
	equal(t, w.rest(nil), hooks{"db/0": {"update-status", "start", "leader-settings-changed"}})
}

func TestMachineLock(t *testing.T) {
	w := newWorld(t, Config{})
	w.must(w.deploy(`{applications: {db: {charm: ./db.charm, num_units: 2, to: ["7"]}}, machines: {"7": {}}}`))
	w.provision()
	for _, unit := range []string{"db/0", "db/1"} {
		c := w.next(unit, "install")
		equal(t, w.Next("db/0") == nil && w.Next("db/1") == nil, true)
		w.Finish(c, Exit{})
		equal(t, w.Next(unit) == nil, true)
	}
	for w.scheduler.busy(w.records.units["db/0"]) || w.scheduler.busy(w.records.units["db/1"]) {
		for _, unit := range []string{"db/0", "db/1"} {
			if c := w.Next(unit); c != nil {
				w.Finish(c, Exit{})
			}
		}
	}

	c := w.enter("db/0")
	_, err := w.Run("db/1", "peek", nil)
	w.must(err)
	w.exec("db/1", "-u", "db/1", "true")
	w.Finish(w.next("db/1", "peek"), Exit{})
	equal(t, w.Next("db/1") == nil, true)
	w.Finish(c, Exit{})
	w.next("db/1", "juju-exec")
}

// promises checks, as hooks run, what Juju guarantees of their order.
type promises struct {
	t    *testing.T
	seen map[string]bool
	owed map[string]string
}

func (p promises) check(c *Context) {
	h, relation := c.hook, c.Unit
	if h.relation != nil {
		relation += " " + h.relation.idFor(c.unit.app)
	}
	member := relation + " " + h.remote
	kept := map[kind]bool{
		joined:   p.seen[c.Unit+" start"] && p.seen[relation+" relation-created"] && !p.seen[member],
		changed:  h.remote == "" || p.seen[member],
		departed: p.seen[member],
		broken:   h.relation != nil && len(c.unit.views[h.relation.id].members) == 0,
		start:    p.seen[c.Unit+" config-changed"],
	}
	if holds, promised := kept[h.kind]; promised && !holds ||
		h.kind != install && !p.seen[c.Unit+" install"] ||
		h.kind != remove && p.seen[c.Unit+" stop"] ||
		p.seen[relation+" relation-broken"] ||
		p.owed[relation] != "" && (h.kind != changed || h.remote != p.owed[relation]) {
		p.t.Errorf("%s for %q is out of order", c, h.remote)
	}
	p.seen[relation+" "+string(h.kind)], p.owed[relation] = true, ""
	p.seen[member] = h.kind != departed
	if h.kind == joined {
		p.owed[relation] = h.remote
	}
}

func TestShuffledHooksKeepJujusPromises(t *testing.T) {
	orders, leaders := map[string]bool{}, map[string]bool{}
	for seed := range uint64(30) {
		w := newWorld(t, Config{Seed: seed + 1})
		p := promises{t, map[string]bool{}, map[string]string{}}
		heard := map[string]string{}
		each := func(c *Context) {
			p.check(c)
			if c.hook.kind == joined {
				w.ok(c, "relation-set name="+c.Unit)
			}
			if c.hook.kind == changed && c.Unit == "web/0" && c.hook.remote != "" {
				heard[c.hook.remote] = w.ok(c, "relation-get name")
			}
		}
		w.must(w.deploy(twoAndOne))
		leaders[w.Leader("db")] = true
		orders[fmt.Sprint(w.rest(each))] = true
		equal(t, heard, map[string]string{"db/0": "db/0", "db/1": "db/1"})
		_, err := w.AddUnit("db", 2)
		w.must(err)
		w.must(w.RemoveUnit("db/leader", false))
		w.rest(each)
		w.Destroy()
		w.rest(each)
		equal(t, w.Status(), Status{Units: map[string]UnitStatus{}, Versions: map[string]string{}})
	}
	if len(orders) < 25 || len(leaders) != 2 {
		t.Errorf("30 seeds gave %d orders and %d leaders", len(orders), len(leaders))
	}
}

func TestSeedDecidesIfALeaderHearsItself(t *testing.T) {
	outcomes := map[bool]bool{}
	for seed := range uint64(10) {
		w := newWorld(t, Config{Seed: seed + 1})
		w.must(w.deploy("applications: {db: {charm: ./db.charm, num_units: 1}}"))
		w.rest(nil)
		w.do("db/0", "relation-set -r 0 --app a=1")
		outcomes[slices.Contains(w.rest(nil)["db/0"], "ring-relation-changed")] = true
	}
	equal(t, len(outcomes), 2)
}
