package runtimes

import (
	"fmt"
	"slices"
	"testing"

	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"coven/master-agent/internal/extras"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

func TestANodeIsLabelledForWhatItsPoolHasAndItCanRun(t *testing.T) {
	var v relation.View
	v.Spec.Applications = map[string]spec.Application{
		"worker": {Role: catalog.Worker, Options: spec.Options{catalog.OptExtraRuntimes: "{ready: {binary: /a}, missing: {binary: /b}}"}},
	}
	v.Records = map[ledger.Unit]relation.Record{"worker/0": {Runtimes: []string{"ready", "removed"}}}
	if got := fmt.Sprint(Labels(v, "worker/0"), Labels(v, "worker/1")); got != "map[runtime.coven/ready:true] map[]" {
		t.Errorf("got %s", got)
	}
}

func TestTheOperatorsOwnClassesAreLeftAlone(t *testing.T) {
	class := func(name, handler, label string) *nodev1.RuntimeClass {
		return &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{label: "true"}}, Handler: handler}
	}
	client := fake.NewClientset(
		class("ours", "ours", classLabel), class("theirs", "theirs", "other"), class("copied", "ours", classLabel),
		class("removed", "removed", classLabel), class("listed", "listed", classLabel),
	).NodeV1().RuntimeClasses()
	k := Keeper{Manifests: &extras.Library{Vault: func(spec.SecretRef) (string, bool) {
		return "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: listed}}", true
	}}}
	var changes []string
	change := func(what string, do func() error) error { changes = append(changes, what); return do() }
	kept, err := k.sortOut(t.Context(), client, []string{"listed", "new", "ours", "theirs"}, spec.Sets{catalog.OptExtraManifests: "ref"}, change)
	if slices.Sort(changes); fmt.Sprint(kept, changes, err) != "[new ours] [delete RuntimeClass listed delete RuntimeClass removed] <nil>" {
		t.Errorf("got %v, %v, %v", kept, changes, err)
	}
}
