package charms

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/juju/charm/v12"

	"coven/shared/catalog"
	"coven/shared/payload"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func folder(t *testing.T) (Build, string) {
	t.Helper()
	b, out := Build{Programs: t.TempDir(), Arch: "arm64", Version: "v1"}, filepath.Join(t.TempDir(), "new")
	b.Licences = func(title string, programs []string) ([]byte, error) {
		return []byte(title + strings.ReplaceAll(fmt.Sprint(programs), b.Programs, "")), nil
	}
	for name, text := range map[string]string{
		Dispatch: "x", "master-agent": "m", "worker-agent": "w", "e2e-agent": "e", "ceph-agent": "c", "coven-ceph": "d", payload.ManifestName: `{"apiVersion": "coven/v1", "arch": "arm64"}`,
	} {
		if err := os.WriteFile(filepath.Join(b.Programs, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := b.WriteFolder(out, must(payload.Open(b.Programs))); err != nil {
		t.Fatal(err)
	}
	return b, out
}

func TestJujuReadsWhatTheCatalogDeclares(t *testing.T) {
	b, out := folder(t)
	for _, c := range catalog.Charms() {
		packed := must(charm.ReadCharmArchive(filepath.Join(out, b.FileName(c))))
		if err := charm.CheckMeta(packed); err != nil {
			t.Errorf("%s: %v", c.Name, err)
		}
		if got := fmt.Sprint(packed.Manifest().Bases); got != "[ubuntu@24.04/stable on arm64 ubuntu@22.04/stable on arm64]" {
			t.Errorf("%s runs on %s", c.Name, got)
		}
		if _, has := packed.Meta().Resources[catalog.PayloadResource]; has != (c.Role != catalog.Ceph) || packed.Meta().Description == "" {
			t.Errorf("%s has the metadata %+v", c.Name, packed.Meta())
		}
		defaults := packed.Config().DefaultSettings()
		for _, o := range c.Options {
			if declared := packed.Config().Options[o.Name]; declared.Type != o.Type() || !o.Secret && declared.Default != o.Default {
				t.Errorf("%s: %s is %#v, not %q", c.Name, o.Name, defaults[o.Name], o.Default)
			}
		}
		if len(defaults) != len(c.Options) || len(packed.Actions().ActionSpecs) != len(c.Actions) {
			t.Errorf("%s declares more than the catalog", c.Name)
		}
		for _, a := range c.Actions {
			checkAction(t, a, packed.Actions().ActionSpecs[a.Name])
		}
	}
}

func checkAction(t *testing.T, a catalog.Action, declared charm.ActionSpec) {
	t.Helper()
	given, required := must(declared.InsertDefaults(nil)), false
	for _, p := range a.Params {
		required = required || p.Required
		if got, has := given[p.Name]; has != p.HasDefault() || has && fmt.Sprint(got) != p.Default {
			t.Errorf("%s: %s is %v, not %q", a.Name, p.Name, got, p.Default)
		}
	}
	if err := declared.ValidateParams(given); (err != nil) != required {
		t.Errorf("%s with its defaults: %v", a.Name, err)
	}
	if err := declared.ValidateParams(map[string]any{"misspelt": 1}); err == nil || !strings.Contains(err.Error(), "misspelt") {
		t.Errorf("%s with an unknown parameter: %v", a.Name, err)
	}
}

func TestACharmHoldsItsProgramsAndPapers(t *testing.T) {
	b, out := folder(t)
	worker := catalog.ForRole(catalog.Worker)
	data := must(os.ReadFile(filepath.Join(out, b.FileName(worker))))
	var entries []string
	packed := must(zip.NewReader(bytes.NewReader(data), int64(len(data))))
	for _, f := range packed.File {
		entries = append(entries, fmt.Sprintf("%s:%o", f.Name, f.Mode()))
	}
	const want = "README.md:644 version:644 metadata.yaml:644 config.yaml:644 actions.yaml:644 manifest.yaml:644 charmcraft.yaml:644 dispatch:755 worker-agent:755 coven-ceph:755 licenses.txt:644"
	if got := strings.Join(entries, " "); got != want {
		t.Errorf("got %s", got)
	}
	if got := string(must(fs.ReadFile(packed, "licenses.txt"))); got != "coven-worker_arm64.charm[/dispatch /worker-agent /coven-ceph]" {
		t.Errorf("the licences are those of %s", got)
	}
	var again bytes.Buffer
	if err := b.Pack(&again, worker); err != nil || !bytes.Equal(again.Bytes(), data) {
		t.Errorf("packing again gives other bytes, or %v", err)
	}
	b.Licences = func(string, []string) ([]byte, error) { return nil, fs.ErrNotExist }
	if err := b.Pack(&again, worker); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("packing without the licences gives %v", err)
	}
}

func TestJujuVerifiesTheBundlesWithTheCharms(t *testing.T) {
	b, out := folder(t)
	bundles := must(b.Bundles())
	if bundles["core.yaml"] == nil {
		t.Fatal("there is no core.yaml")
	}
	// Juju looks for a local charm from the bundle's folder.
	t.Chdir(out)
	for name := range bundles {
		sources := []charm.BundleDataSource{must(charm.LocalBundleDataSource(name))}
		if strings.HasPrefix(name, "ceph") || name == "dual-stack.yaml" {
			sources = slices.Insert(sources, 0, must(charm.LocalBundleDataSource("core.yaml")))
		}
		bundle := must(charm.ReadAndMergeBundleData(sources...))
		charms := map[string]charm.Charm{}
		for app, declared := range bundle.Applications {
			if stand, foreign := cephCharms[declared.Charm]; foreign {
				charms[declared.Charm] = standIn(t, declared.Charm, stand)
				continue
			}
			charms[declared.Charm] = must(charm.ReadCharm(declared.Charm))
			c, _ := catalog.ByName(charms[declared.Charm].Meta().Name)
			for resource := range charms[declared.Charm].Meta().Resources {
				// An e2e unit's is optional, and so are the masters' manifests.
				if _, err := os.Stat(fmt.Sprint(declared.Resources[resource])); (err == nil) != (c.Role.IsNode() && resource == catalog.PayloadResource) {
					t.Errorf("%s: resource %s of %s: %v", name, resource, app, err)
				}
			}
		}
		if err := bundle.VerifyWithCharms(nil, nil, nil, charms); err != nil || bundle.DefaultBase != "ubuntu@24.04" {
			t.Errorf("%s, on %q: %v", name, bundle.DefaultBase, err)
		}
	}
}

// cephCharms holds the endpoints of Ceph's own charms that the overlay uses.
var cephCharms = map[string]string{
	"ceph-mon": "provides: {client: ceph-client, osd: ceph-osd, mds: ceph-mds}",
	"ceph-osd": "requires: {mon: ceph-osd}",
	"ceph-fs":  "requires: {ceph-mds: ceph-mds}",
}

func standIn(t *testing.T, name, endpoints string) charm.Charm {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "metadata.yaml"), []byte("name: "+name+"\nsummary: s\ndescription: d\n"+endpoints), 0o600); err != nil {
		t.Fatal(err)
	}
	return must(charm.ReadCharmDir(dir))
}
