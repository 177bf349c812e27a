package model

import (
	"maps"
	"strings"
	"testing"

	"coven/test/juju/charmtest"
)

func TestPlacement(t *testing.T) {
	w := newWorld(t, Config{})
	w.must(w.deploy(`
default-base: ubuntu@24.04
machines: {"5": {}}
applications:
  db: {charm: ./db.charm, num_units: 3, to: [web], options: {size: 4}}
  web: {charm: ./web.charm, num_units: 2, to: [new, "5"]}`))
	equal(t, w.Placement(), map[string]string{"web/0": "1", "web/1": "0", "db/0": "1", "db/1": "0", "db/2": "2"})
	equal(t, w.records.apps["db"].options["size"], any(int64(4)))
}

func TestRefusedBundles(t *testing.T) {
	for _, test := range []struct{ app, file, content, want string }{
		{app: "charm: db", want: "Charmhub"},
		{app: "charm: ./db.charm, series: noble", want: "removed in Juju 4.0"},
		{app: "charm: ./db.charm, base: ubuntu@20.04", want: "does not declare base"},
		{app: "charm: ./db.charm, num-units: 1", want: "num-units"},
		{app: "charm: ./db.charm, options: {sise: 1}", want: "sise"},
		{app: "charm: ./db.charm, num_units: 1, to: ['kvm:new']", want: "no containers"},
		{app: "charm: ./db.charm, resources: {data: ./missing.txt}", want: "missing.txt"},
		{app: "charm: ./db.charm, resources: {data: ./db.charm}", want: "incorrect extension"},
		{app: "charm: ./db.charm", file: "dispatch", want: "no executable dispatch"},
		{app: "charm: ./db.charm", file: "lxd-profile.yaml", content: "config: {security.nesting: 'true'}", want: "removed in Juju 4.0"},
	} {
		w := newWorld(t, Config{})
		if test.file != "" {
			files := maps.Clone(dbCharm)
			files[test.file] = test.content
			charmtest.Pack(t, w.dir, "db", files)
		}
		if err := w.deploy("applications: {db: {" + test.app + "}}"); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}
