package model

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"coven/shared/format"
	"coven/shared/host"
	"coven/shared/ledger"
)

func TestRefreshTakesMastersFirst(t *testing.T) {
	for want, units := range map[string][]ledger.Unit{
		"[master/0 e2e/0 worker/0 worker/1]": nil,
		"[master/0 worker/1]":                {"worker/1", "master/0", "worker/1"},
	} {
		var got []ledger.Unit
		for _, g := range refreshOrder(deployed(t).Ledger, units) {
			got = append(got, g.Unit)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestAFolderWithANewerFileIsRefusedWhole(t *testing.T) {
	const later = `{"apiVersion":"coven/v2","data":1}`
	for name, content := range map[string]string{
		stateFile: `{"apiVersion":"coven/v1","data":{"cloud":"far"}}`, viewFile: later, credentialFile: later,
		"balancer.json": later, "local/local.json": later, "local/machines/0.json": later,
	} {
		home := Home{Dir: filepath.Join(t.TempDir(), "a [home]")}
		file := host.Secret(filepath.Join(home.Dir, "models", "prod", name), []byte(content))
		if err := file.Write(); err != nil {
			t.Fatal(err)
		}
		_, find := home.Find("prod")
		_, deploy := home.Deploy(t.Context(), Deployment{Model: "prod", Bundle: testBundle()}, nil)
		for _, err := range []error{find, deploy} {
			if !errors.Is(err, format.ErrNewer) || !says(err, name) {
				t.Errorf("%s: got %v", name, err)
			}
		}
		if entries, _ := os.ReadDir(filepath.Dir(file.Path)); len(entries) != 1 || !file.Matches() {
			t.Errorf("%s: the folder was touched", name)
		}
	}
}
