package deploy

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"sigs.k8s.io/yaml"

	"coven/cli/bundle"
	"coven/cli/proposal"
	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/models"
)

// redeployed deploys testBundle, with the workers' labels if they are not empty.
func redeployed(t *testing.T, l ledger.Ledger, labels string) ledger.Ledger {
	t.Helper()
	b := models.Bundle()
	b.Named = ledger.OptionNames{"master": {}, "worker": {}}
	if labels != "" {
		b.Spec.Applications["worker"].Options[catalog.OptLabels], b.Named["worker"] = labels, []string{catalog.OptLabels}
	}
	diff, err := differ(l, Deployment{Bundle: b}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return models.Applied(t, l, diff.proposal)
}

func configured(t *testing.T, l ledger.Ledger, name, option, value string) ledger.Ledger {
	t.Helper()
	app := l.Spec.Applications[name].Complete()
	app.Options[option] = value
	c := ledger.Configuration{App: name, Application: app.Seal(spec.Secrets{})}
	return models.Applied(t, l, ledger.Proposal{Configure: &c, FromBundle: proposal.SetByHand(l, name, []string{option})})
}

func TestARedeployResetsOnlyWhatABundleSet(t *testing.T) {
	for name, c := range map[string]struct{ first, byHand, second, want string }{
		"set by hand":                    {"", "a=hand", "", "a=hand"},
		"set by the last bundle":         {"a=old", "", "", ""},
		"set by it, and then by hand":    {"a=old", "a=hand", "", "a=hand"},
		"set by hand to the same value":  {"a=old", "a=old", "", "a=old"},
		"set by hand, and by the bundle": {"", "a=hand", "a=new", "a=new"},
	} {
		l := redeployed(t, models.Deployed(t).View.Ledger, c.first)
		if c.byHand != "" {
			l = configured(t, l, "worker", catalog.OptLabels, c.byHand)
		}
		l = redeployed(t, l, c.second)
		if got := l.Spec.Applications["worker"].Options[catalog.OptLabels]; got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		if again := redeployed(t, l, c.second); again.Version != l.Version {
			t.Errorf("%s: the same bundle changed the ledger again", name)
		}
	}
}

func TestARedeploySendsOnlyTheSetsThatChange(t *testing.T) {
	manifest := func(name string) string { return "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}}" }
	deploy := func(l ledger.Ledger, sets spec.Options) (ledger.Ledger, int) {
		b := models.Bundle()
		b.Named = ledger.OptionNames{"master": slices.Sorted(maps.Keys(sets))}
		maps.Copy(b.Spec.Applications["master"].Options, sets)
		diff, err := differ(l, Deployment{Bundle: b}, nil)
		if err != nil {
			t.Fatal(err)
		}
		return models.Applied(t, l, diff.proposal), len(diff.proposal.Secrets)
	}
	l, _ := deploy(models.Deployed(t).View.Ledger, spec.Options{"extra-manifests.stays": manifest("a"), "extra-manifests.goes": manifest("b")})
	l = configured(t, l, "master", "extra-manifests.by-hand", manifest("c"))
	l, sent := deploy(l, spec.Options{"extra-manifests.stays": manifest("a"), "extra-manifests.new": manifest("d")})
	if got := fmt.Sprint(l.Spec.Manifests().Options()); got != "[extra-manifests.by-hand extra-manifests.new extra-manifests.stays]" || sent != 1 {
		t.Errorf("the sets are %s, and %d were sent", got, sent)
	}
}

func TestARedeployKeepsRangesThatHaveGrown(t *testing.T) {
	l := models.Deployed(t).View.Ledger
	l = configured(t, l, "master", catalog.OptPodCIDR, l.Spec.Cluster().PodRanges.String()+",10.9.0.0/16")
	b := models.Bundle()
	b.Named = ledger.OptionNames{"master": {catalog.OptPodCIDR}}
	if merged, kept := mergeOptions(l, b); merged.Cluster().PodRanges.String() != l.Spec.Cluster().PodRanges.String() || !slices.Contains(kept, "option pod-cidr of master") {
		t.Errorf("got %s, and kept %q", merged.Cluster().PodRanges, kept)
	}
}

func TestAnOlderModelsHistoryTellsWhatItsBundleSet(t *testing.T) {
	first := configured(t, configured(t, models.Deployed(t).View.Ledger, "worker", catalog.OptLabels, "a=b"), "worker", catalog.OptMaxUnavailable, "2")
	later := configured(t, configured(t, first, "worker", catalog.OptMaxUnavailable, "3"), "worker", catalog.OptDrainTimeout, "1m")
	first.Spec.Revision = 1
	history := []ledger.Revision{{Spec: first.Spec}, {Spec: later.Spec}}
	if got, want := fmt.Sprint(unchangedSinceDeploy(history)), "map[worker:[labels]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got := unchangedSinceDeploy(history[1:]); len(got) > 0 {
		t.Errorf("with the first revision gone: %v", got)
	}
	if got := redeployed(t, later, "").Spec.Diff(later.Spec); got != nil {
		t.Errorf("with no history, a redeploy made these changes: %v", got)
	}
}

func TestAnExportedBundleDeploysWithNoDiff(t *testing.T) {
	l := configured(t, models.Deployed(t).View.Ledger, "master", catalog.OptHTTPSProxy, "http://me:hunter2@proxy:3128")
	l = configured(t, l, "master", catalog.OptTaints, "")
	l = configured(t, l, "master", catalog.OptCephPool, "1.10")
	l = configured(t, l, "worker", catalog.OptKubeletConfig, "# It's \"big\": é\r\nmaxPods: 200\n\n")
	l.FromBundle = ledger.OptionNames{"master": {catalog.OptHTTPSProxy, catalog.OptTaints}}
	constraints := map[string]provider.Constraints{"worker": {Cores: 2, MemMiB: 4096, Other: map[string]string{"tags": "a b"}}}
	data, err := yaml.Marshal(bundle.Export(l, constraints))
	path := filepath.Join(t.TempDir(), "exported.yaml")
	if err != nil || os.WriteFile(path, data, 0o600) != nil {
		t.Fatal("cannot write the bundle", err)
	}
	b, err := bundle.Read(path)
	if err != nil {
		t.Fatalf("%v\n%s", err, data)
	}
	d := Deployment{Bundle: b}
	if diff, err := differ(l, d, nil); err != nil || slices.Concat(diff.lines, diff.kept) != nil {
		t.Errorf("got %v, %v, %v\n%s", diff.lines, diff.kept, err, data)
	}
	if got, want := fmt.Sprint(d.Units()), "[[master/0] [worker/0 e2e/0] [worker/1]]"; got != want || !reflect.DeepEqual(b.Constraints, constraints) {
		t.Errorf("got %s with %v, want %s", got, b.Constraints, want)
	}
	if _, err := differ(models.Deployed(t).View.Ledger, d, nil); !models.Says(err, "exported.yaml:") || !models.Says(err, "option https_proxy has the digest") {
		t.Errorf("onto a model without the secret: %v", err)
	}
}
