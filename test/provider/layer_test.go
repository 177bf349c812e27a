//go:build cluster

package provider

import (
	"os"
	"path/filepath"
	"testing"

	"coven/cli/provider"
	"coven/cli/provider/local"
)

func TestAMachineChangesALayerForItselfAlone(t *testing.T) {
	m, source := newModel(t, true, 0), filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(source, []byte("first"), 0o644))
	theirs := source + ".theirs"
	must(t, os.WriteFile(theirs, nil, 0o644))
	must(t, os.Chown(theirs, 1234, 1234))
	preload := local.Preload{Layer: local.Layer{Name: "shared", Files: []local.LayerFile{
		{From: source, To: "/opt/shared/linked", Link: true}, {From: source, To: "/opt/shared/copied"},
		{From: theirs, To: "/opt/theirs", Link: true},
	}}}
	for _, id := range []string{"0", "1"} {
		_, err := m.Create(t.Context(), provider.Request{ID: id, Hostname: "node-" + id}, preload)
		must(t, err)
	}
	m.sh(t, "0", "cd /opt/shared; ln linked alias; chmod 700 alias; printf ' and more' >>alias; rm copied")
	must(t, m.Act(t.Context(), "0", provider.Stop))
	must(t, m.Act(t.Context(), "0", provider.Start))
	m.expect(t, "0", "cd /opt/shared; cat linked; echo; ls", "first and more\nalias\nlinked")
	m.expect(t, "1", "cd /opt/shared; cat linked copied; stat -c ' %a' linked", "firstfirst 644")
	m.expect(t, "1", "stat -c %u /opt/theirs", "0")
	data, err := os.ReadFile(source)
	must(t, err)
	if string(data) != "first" {
		t.Errorf("the host's file holds %q", data)
	}

	preload.Layer.Name = "../base"
	_, err = m.Create(t.Context(), provider.Request{ID: "2", Hostname: "node-2"}, preload)
	wantError(t, err, "is not a layer's name")
}
