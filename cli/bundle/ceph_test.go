package bundle

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/catalog"
)

const (
	cephApp = "ceph: {charm: ceph-dev, num_units: 1}"
	testKey = "AQAAAAAAAAAAABAAc2l4dGVlbiBieXRlcyEhIQ=="
)

func TestShippedCephOverlay(t *testing.T) {
	for name, want := range map[string]string{"core": coreMachines + " ceph", "single": "master+e2e ceph"} {
		b, err := Read("../../charms/bundles/"+name+".yaml", "../../charms/bundles/ceph.yaml")
		if err != nil {
			t.Fatal(err)
		}
		if layout(b) != want || len(b.Warnings) > 0 || b.Spec.CephApp() != "ceph" {
			t.Errorf("%s: machines %q, warnings %q, Ceph %q", name, layout(b), b.Warnings, b.Spec.CephApp())
		}
	}
}

func TestCephIsPlacedAndRelated(t *testing.T) {
	for name, c := range map[string]struct{ base, overlay, machines string }{
		"inferred":       {core, set(cephApp) + "relations: [[ceph, master]]", coreMachines + " ceph"},
		"beside a node":  {core, set("ceph: {charm: ceph-dev, num_units: 1, to: [worker/1]}") + "relations: [[master, ceph]]", "master worker worker+ceph e2e"},
		"beside e2e":     {core, set("ceph: {charm: ceph-dev, num_units: 1, to: [e2e]}") + "relations: [[master, ceph]]", "master worker worker e2e+ceph"},
		"charmed bundle": {charmedBundle, set(cephApp) + "relations: [[plane:ceph-client, ceph:ceph-client]]", charmedMachines + " ceph"},
	} {
		t.Run(name, func(t *testing.T) {
			if b := mustRead(t, c.base, c.overlay); layout(b) != c.machines || b.Spec.CephApp() != "ceph" || len(b.Warnings) > 0 {
				t.Errorf("machines %q, Ceph %q, warnings %q", layout(b), b.Spec.CephApp(), b.Warnings)
			}
		})
	}
}

func TestUnrelatedCephIsWarnedOf(t *testing.T) {
	checkLines(t, mustRead(t, core, set(cephApp)).Warnings, []string{`o1.yaml:2: add ["master:ceph-client", "ceph:ceph-client"]`})
}

func TestCephFaults(t *testing.T) {
	const related = "relations: [[master, ceph]]"
	for name, c := range map[string][3]string{
		"two units":    {core, set("ceph: {charm: ceph-dev, num_units: 2, to: [master/0]}") + related, "o1.yaml:2: set num_units to 1"},
		"to a worker":  {core, set(cephApp) + "relations: [[worker, ceph]]", "o1.yaml:3: control plane's ceph-client"},
		"to etcd":      {charmedBundle, set(cephApp) + "relations: [[store, ceph:ceph-client]]", "o1.yaml:3: neither provides"},
		"two Cephs":    {core, set(cephApp, "more: {charm: ceph-dev, num_units: 1}") + "relations: [[master, ceph], [master, more]]", "o1.yaml:3: takes one Ceph"},
		"ceph-mon":     {core, set("ceph: {charm: ceph-mon, num_units: 1}") + related, "o1.yaml:2: set ceph-monitors, ceph-user and ceph-key"},
		"ceph-csi":     {charmedBundle, set("csi: {charm: ceph-csi}") + "relations: [[csi:kubernetes, plane:juju-info]]", "o1.yaml:2: set ceph-monitors"},
		"the old ceph": {core, set("ceph: {charm: ceph, num_units: 3}"), "o1.yaml:2: set ceph-monitors"},
	} {
		t.Run(name, func(t *testing.T) { checkFaults(t, c[:2], c[2]) })
	}
}

func TestKeyIsIncludedAndNotReported(t *testing.T) {
	for app, base := range map[string]string{"master": core, "plane": charmedBundle} {
		t.Chdir(t.TempDir())
		write(t, "ceph.key", testKey+"\n")
		write(t, "b.yaml", base+"---\n"+set(app+": {options: {ceph-monitors: 192.0.2.1, ceph-key: 'include-file://ceph.key'}}"))
		b, err := Read("b.yaml")
		if err != nil {
			t.Fatal(err)
		}
		if got := b.Spec.Applications[app].Options[catalog.OptCephKey]; got != testKey {
			t.Errorf("%s has the key %q", app, got)
		}
		if told := fmt.Sprint(b.Migration, b.Warnings); strings.Contains(told, testKey[20:30]) {
			t.Errorf("%s: the key is in %s", app, told)
		}
	}
}

func TestFaultsDoNotRepeatTheKey(t *testing.T) {
	for app, base := range map[string]string{"master": core, "plane": charmedBundle} {
		for _, option := range []string{
			"ceph-key: 'key = KEY'", "ceph-key: [KEY]", "ceph-key:KEY", "ceph-kye: KEY", "ceph-key: 'include-file://KEY'",
			"ceph-user: KEY", "ceph-monitors: KEY", "KEY", "ceph-key: KEY, ceph-key: KEY", "ceph-key: !KEY x",
		} {
			_, err := read(t, base, set(app+": {options: {"+strings.ReplaceAll(option, "KEY", testKey)+"}}"))
			if err == nil || strings.Contains(err.Error(), testKey[20:30]) {
				t.Errorf("%s with %s: %v", app, option, err)
			}
		}
	}
}
