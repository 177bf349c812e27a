package build

import (
	"slices"
	"testing"

	"coven/shared/payload"
)

func mustRecipe(t *testing.T, v Variant) recipe {
	t.Helper()
	r, err := pinnedRecipe(v)
	must(t, err)
	return r
}

// ownFiles lists the files of v that the default payload does not have as well.
func ownFiles(t *testing.T, v Variant) (paths []string) {
	t.Helper()
	shared := make(map[string]bool)
	for _, o := range mustRecipe(t, Variant{}).outputs {
		shared[o.key(host{})] = true
	}
	for _, o := range mustRecipe(t, v).outputs {
		if !shared[o.key(host{})] {
			paths = append(paths, o.File.Path)
		}
	}
	slices.Sort(paths)
	return paths
}

func TestVariantsShareAllElseWithTheDefault(t *testing.T) {
	for _, c := range []struct {
		variant Variant
		want    []string
	}{
		{Variant{With: []string{"metrics-server"}}, nil},
		{Variant{With: []string{payload.Suite}}, []string{payload.SuiteProgram, payload.SuiteRunner}},
		{Variant{Kubernetes: Versions()[1]}, []string{
			"bin/etcd", "bin/etcdctl", "bin/kubeadm", "bin/kubectl", "bin/kubelet", "images/etcd.tar", "images/kube-apiserver.tar",
			"images/kube-controller-manager.tar", "images/kube-proxy.tar", "images/kube-scheduler.tar",
			payload.CoreDNSTemplate, payload.KubeProxyTemplate,
		}},
	} {
		if got := ownFiles(t, c.variant); !slices.Equal(got, c.want) {
			t.Errorf("%+v builds %v anew, want %v", c.variant, got, c.want)
		}
	}
}

func TestSpellingsOfAVariantAreOnePayload(t *testing.T) {
	part := []string{payload.Suite}
	want := mustRecipe(t, Variant{With: part})
	full, minor := want.manifest.Kubernetes, Versions()[0]
	for _, v := range []Variant{
		{Kubernetes: minor, With: part}, {Kubernetes: "v" + minor, With: part}, {Kubernetes: full, With: part}, {Kubernetes: full[1:], With: slices.Repeat(part, 2)},
	} {
		if mustRecipe(t, v).key(host{}) != want.key(host{}) {
			t.Errorf("%+v is another payload", v)
		}
	}
	for _, version := range []string{"1.35", "1.3", "v1", minor + ".999", "latest"} {
		wantError(t, Variant{Kubernetes: version}.Check(), append(Versions(), version)...)
	}
	_, err := Build(t.Context(), Options{Cache: t.TempDir(), Variant: Variant{With: []string{"dashboard"}}})
	wantError(t, err, `"dashboard"`, payload.StandIns)
}

func TestEachPinnedVersionUpgradesToTheNext(t *testing.T) {
	versions := Versions()
	for i, older := range versions[1:] {
		from, to := mustRecipe(t, Variant{Kubernetes: older}), mustRecipe(t, Variant{Kubernetes: versions[i]})
		must(t, payload.CheckUpgrade(from.manifest, to.manifest))
	}
}

func TestFindByID(t *testing.T) {
	cache := t.TempDir()
	one, _ := mustBuild(t, tinyRecipe(`print(1)`), cache)
	two, _ := mustBuild(t, tinyRecipe(`print(2)`), cache)
	for _, want := range []*payload.Payload{one, two} {
		if got, ok := Find(cache, want.ID); !ok || got.Dir != want.Dir {
			t.Errorf("found %+v, want %s", got, want.Dir)
		}
	}
	if p, ok := Find(cache, one.ID[:8]); ok {
		t.Errorf("a part of an ID finds %s", p.Dir)
	}
}
