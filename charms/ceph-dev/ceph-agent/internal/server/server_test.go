package server

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/charms/ceph-dev/ceph-agent/internal/ceph"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

var address = netip.MustParseAddr("192.0.2.7")

// fixture is a server whose Ceph has the file systems in dump, and records commands.
type fixture struct {
	*Server
	dump string
	ran  []string
	down ceph.Daemon
}

func newFixture(t *testing.T) *fixture {
	u := agent.NewUnit(catalog.Ceph)
	u.Name = "ceph/0"
	f := &fixture{Server: New(u)}
	f.dir = filepath.Join(t.TempDir(), "data")
	f.run = func(_ context.Context, _ string, args ...string) (string, error) {
		f.ran = append(f.ran, strings.Join(args[4:], " "))
		return `{"filesystems":[` + f.dump + `]}`, nil
	}
	f.serving = func(d ceph.Daemon, _ context.Context) error {
		if d == f.down {
			return errors.New("it is down")
		}
		return nil
	}
	return f
}

func (f *fixture) found(t *testing.T) {
	t.Helper()
	id := ceph.Identity{Address: address, Keys: map[string]string{"client.admin": "the key"}}
	must(t, errors.Join(host.Save(filepath.Join(f.dir, "identity.json"), id), touch(f.dir, "mon/store.db"), touch(f.dir, "osd/block")))
}

func touch(dir, name string) error { return host.Public(filepath.Join(dir, name), nil).Write() }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPass(relatedApp string) *phase.Pass {
	s := spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master}, "ceph": {Role: catalog.Ceph}}}
	if relatedApp != "" {
		s.Relations = []spec.Relation{{Endpoint: catalog.CephClient, Provider: relatedApp, Requirer: "master"}}
	}
	p := &phase.Pass{Announce: func(string, string) {}}
	p.View.Spec, p.View.Model, p.Self.Unit, p.Self.Address = s.Complete(), "default", "ceph/0", address
	return p
}

func want(t *testing.T, err error, state relation.State, text string) {
	t.Helper()
	if phase.StateOf(err) != state || !strings.Contains(fmt.Sprint(err), text) {
		t.Errorf("got %s: %v; want %s: %s", phase.StateOf(err), err, state, text)
	}
}

func TestLostDataIsNotMadeAgain(t *testing.T) {
	for _, lost := range []string{"mon", "osd/block", "identity.json", "."} {
		f, p := newFixture(t), newPass("ceph")
		f.found(t)
		must(t, errors.Join(f.Data(t.Context(), p), f.Ready(t.Context(), p), os.RemoveAll(filepath.Join(f.dir, lost))))
		if want(t, f.Data(t.Context(), p), relation.Blocked, "remove this unit"); f.ran != nil {
			t.Errorf("without %s it ran %q", lost, f.ran)
		}
	}
}

func TestMonitorIsPublishedOnceCephServes(t *testing.T) {
	f, p := newFixture(t), newPass("ceph")
	for _, f.down = range []ceph.Daemon{ceph.OSD, ceph.MDS} {
		if want(t, f.Ready(t.Context(), p), relation.Waiting, string(f.down)); p.Record.Ceph != nil {
			t.Errorf("published without the %s", f.down)
		}
	}
	f.down = ""
	must(t, f.Ready(t.Context(), p))
	if !slices.Equal(p.Record.Ceph.Monitors, []string{"192.0.2.7"}) || !strings.Contains(p.Message, "not for production") {
		t.Errorf("published %v with %q", p.Record.Ceph, p.Message)
	}
	for _, other := range []string{"", "other"} {
		want(t, f.Ready(t.Context(), newPass(other)), relation.Blocked, "integrate master:ceph-client ceph:ceph-client")
	}
}

func TestFileSystem(t *testing.T) {
	const noStandby = "fs set coven standby_count_wanted 0"
	for dump, c := range map[string]struct {
		state relation.State
		last  string
	}{
		``: {relation.Active, noStandby},
		`{"mdsmap":{"fs_name":"coven","standby_count_wanted":1}}`: {relation.Active, noStandby},
		`{"mdsmap":{"fs_name":"coven","standby_count_wanted":0}}`: {relation.Active, "fs dump"},
		`{"mdsmap":{"fs_name":"older","standby_count_wanted":0}}`: {relation.Blocked, "fs dump"},
	} {
		f := newFixture(t)
		f.dump = dump
		want(t, f.FileSystem(t.Context(), newPass("ceph")), c.state, "")
		made := slices.Contains(f.ran, "fs new coven cephfs.coven.meta cephfs.coven.data")
		if f.ran[len(f.ran)-1] != c.last || made != (dump == "") {
			t.Errorf("with %s it ran %q", dump, f.ran)
		}
		if c.state == relation.Active {
			f.ran, f.listed = nil, f.listed.Add(-time.Hour)
			if must(t, f.FileSystem(t.Context(), newPass("ceph"))); f.ran != nil {
				t.Errorf("with all well it ran %q", f.ran)
			}
		}
	}
}

func TestOnlyRelatedMastersGetTheKey(t *testing.T) {
	f := newFixture(t)
	f.found(t)
	caller := func(role catalog.Role, life ledger.Removal) agent.Caller {
		return agent.Caller{Grant: ledger.Grant{Enrolment: ledger.Enrolment{Unit: ledger.NewUnit(string(role), 0)}, Role: role, Removal: life}}
	}
	allow := f.CredentialRoute().Allow
	if !allow(caller(catalog.Master, "")) {
		t.Error("a master is refused")
	}
	for _, c := range []agent.Caller{{Operator: true}, caller(catalog.Worker, ""), caller(catalog.Master, ledger.Evicted)} {
		if allow(c) {
			t.Errorf("%+v is allowed", c)
		}
	}
	for related, key := range map[string]string{"ceph": "the key", "other": "", "": ""} {
		if got, err := f.credential(related); got.Key != key || (err == nil) != (key != "") {
			t.Errorf("related to %q: %v, %v", related, got, err)
		}
	}
}

func TestAnotherCephIsFound(t *testing.T) {
	for _, path := range []string{clientConfigPath, "var/lib/ceph/mon/ceph-a/keyring", "var/lib/ceph/1-2-3-4-5/config"} {
		root := t.TempDir()
		must(t, errors.Join(os.MkdirAll(filepath.Join(root, "var/lib/ceph/mon"), 0o755),
			host.Public(filepath.Join(root, clientConfigPath), ceph.Cluster{}.ClientConfig()).Write()))
		must(t, errors.Join(noOtherCeph(root), touch(root, path)))
		if noOtherCeph(root) == nil {
			t.Errorf("%s is overlooked", path)
		}
	}
}

func TestTheAdminKeyIsReplacedOnceForEachRotation(t *testing.T) {
	f, p := newFixture(t), newPass("ceph")
	f.found(t)
	key := func() string {
		given, err := f.credential("ceph")
		must(t, err)
		return given.Key
	}
	p.Record.Ceph = &relation.CephBag{Monitors: []string{"m"}}
	p.View.Storage = &ledger.Storage{RotateTo: 1}
	if must(t, f.AdminKey(t.Context(), p)); key() != "the key" {
		t.Fatal("it replaces the key that an operator gave in the options")
	}

	p.View.Storage.Provider = "ceph/0"
	works := f.run
	f.run = func(context.Context, string, ...string) (string, error) { return "", errors.New("it is down") }
	if f.AdminKey(t.Context(), p) == nil || key() != "the key" || p.Record.Ceph.AdminGeneration != 0 {
		t.Fatal("it takes up a key that Ceph has not")
	}
	f.run = works
	must(t, errors.Join(f.AdminKey(t.Context(), p), f.AdminKey(t.Context(), p), f.Ready(t.Context(), p)))
	if len(f.ran) != 1 || key() == "the key" || p.Record.Ceph.AdminGeneration != 1 || !strings.Contains(string(host.Content(filepath.Join(f.dir, "keyring"))), key()) {
		t.Errorf("it ran %q, and reports %+v", f.ran, p.Record.Ceph)
	}
}
