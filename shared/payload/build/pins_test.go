package build

import (
	goversion "go/version"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"coven/shared/payload"
)

func readPins(t *testing.T, path string) pins {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	p, err := parsePins(data)
	must(t, err)
	return p
}

// One differing version under client-go makes a first run compile it twice.
func TestCovenAndThePinsShareClientGo(t *testing.T) {
	const clientGo = "k8s.io/client-go"
	goMod, err := exec.Command("go", "list", "-m", "-f", "{{.GoMod}}", clientGo).Output()
	must(t, err)
	shared := readPins(t, strings.TrimSpace(string(goMod))).versions
	shared[clientGo] = ""
	coven, pinned := readPins(t, "../../../go.mod"), readPins(t, "pins/upstream.mod")
	if coven.goVersion != pinned.goVersion {
		t.Errorf("go.mod needs %s, and the pins %s", coven.goVersion, pinned.goVersion)
	}
	for module := range shared {
		if ours, theirs := coven.versions[module], pinned.versions[module]; ours != "" && theirs != "" && ours != theirs {
			t.Errorf("%s is %s in go.mod and %s in pins/upstream.mod; make them equal", module, ours, theirs)
		}
	}
}

func TestPinnedRecipes(t *testing.T) {
	for _, version := range Versions() {
		t.Run(version, func(t *testing.T) { checkRecipe(t, version) })
	}
}

func checkRecipe(t *testing.T, version string) {
	r := mustRecipe(t, Variant{Kubernetes: version, With: OptionalParts()})
	m := r.manifest
	if !payload.SameMinor(m.Kubernetes, version) {
		t.Errorf("the pins of %s hold Kubernetes %s", version, m.Kubernetes)
	}
	if slices.Contains([]string{m.Kubernetes, m.Etcd, m.CoreDNS, m.Containerd, m.Runc, m.CNI}, "") {
		t.Errorf("a version is missing from %+v", m)
	}
	for _, o := range r.outputs {
		m.Files = append(m.Files, o.File)
		p := o.Program
		if p == nil {
			continue
		}
		if p.Sources == nil && !strings.Contains(string(p.Module.Files[0].Data)+"\n", p.Package+"\n") {
			t.Errorf("%s is no tool of its module, so tidying drops its dependencies", p.Package)
		}
		if pinned, err := parsePins(p.Module.Files[0].Data); err != nil || goversion.Compare(pinned.goVersion, r.goVersion) > 0 {
			t.Errorf("%s needs %s, and the build looks only for %s: %v", p.Name, pinned.goVersion, r.goVersion, err)
		}
		if slices.ContainsFunc(p.Sources, func(s source) bool { return strings.HasSuffix(s.Path, "_test.go") }) {
			t.Errorf("the tests of %s are inputs", p.Name)
		}
	}
	for name, want := range map[string]string{
		"pause": payload.PauseImage, "toolbox": payload.ToolboxImage,
		"etcd": payload.ImageName("etcd", m.Etcd), "coredns": payload.ImageName("coredns", m.CoreDNS), "kube-proxy": payload.ImageName("kube-proxy", m.Kubernetes),
		"metrics-server": payload.ImageName("metrics-server", readPins(t, "../../../templates/metricsserver/pins.mod").versions["sigs.k8s.io/metrics-server"]),
	} {
		if got := m.Image(name); got != want {
			t.Errorf("image %s is %q, want %q", name, got, want)
		}
	}
}

func TestKeysFollowTheHost(t *testing.T) {
	r, err := pinnedRecipe(Variant{})
	must(t, err)
	again, err := pinnedRecipe(Variant{})
	must(t, err)
	if r.key(host{}) != again.key(host{}) {
		t.Error("equal recipes have different keys")
	}
	for _, o := range r.outputs {
		if o.Program != nil && o.key(host{}) == o.key(host{goTool: goTool{version: "go2"}}) {
			t.Errorf("%s does not depend on the Go version", o.File.Path)
		}
		if changed := o.key(host{}) != o.key(host{nft: nft{digest: "new"}}); changed != (o.File.Path == "images/kube-proxy.tar") {
			t.Errorf("%s depends on nft: %v", o.File.Path, changed)
		}
	}
}
