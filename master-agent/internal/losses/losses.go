// Package losses works out what a change of the ledger would delete or switch
// off, so that an operator can be asked first. It does no I/O. Each loss is a
// phrase that starts with a verb, and none quotes a secret.
package losses

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/shared/storage"
	"coven/templates"
)

// Change is a step from one ledger to the next.
type Change struct {
	Now, Next ledger.Ledger
	// Secrets has the values of both ledgers' secret options.
	Secrets spec.Secrets
}

// OfOptions lists what the new options delete or switch off.
func (c Change) OfOptions() []string {
	return slices.Concat(c.objects(), c.droppedAddons(), c.authentication(), c.auditing(), c.credentials())
}

// OfRelations lists what ends with a relation, or with the options of an existing Ceph.
func (c Change) OfRelations() (losses []string) {
	for _, r := range c.Now.Spec.Relations {
		stays := func(g ledger.Grant) bool { return g.Unit.App() == r.Requirer && g.Alive() }
		if r.Endpoint != catalog.KubeControl || c.Next.Spec.Controlled(r.Requirer) || !slices.ContainsFunc(c.Next.Grants, stays) {
			continue
		}
		if c.Now.Spec.Applications[r.Requirer].Role.IsNode() {
			losses = append(losses, fmt.Sprintf("close the nodes of %s to new pods, and stop renewing their certificates", r.Requirer))
		} else {
			losses = append(losses, fmt.Sprintf("take away the access of %s to the cluster", r.Requirer))
		}
	}
	if c.Now.Storage != nil && c.Now.Spec.WantsCeph() && !c.Next.Spec.WantsCeph() {
		losses = append(losses, fmt.Sprintf("delete the StorageClasses %s, %s and %s and disconnect Ceph, once no volume is left",
			storage.ClassXFS, storage.ClassExt4, storage.ClassCephFS))
	}
	return losses
}

// objectID tells objects apart as the API does, whatever version they are written in.
type objectID struct {
	kind            schema.GroupKind
	namespace, name string
}

func idOf(o kube.Object) objectID {
	return objectID{o.GroupVersionKind().GroupKind(), cmp.Or(o.GetNamespace(), "default"), o.GetName()}
}

func (c Change) objects() (losses []string) {
	for _, a := range templates.Addons {
		if c.Now.Spec.Addons().Runs(a) && !c.Next.Spec.Addons().Runs(a) {
			losses = append(losses, fmt.Sprintf("delete %s, which %s", a.Name, a.Switch.Purpose))
		}
	}
	was, now := c.Now.Spec.Manifests(), c.Next.Spec.Manifests()
	if was == "" || was == now {
		return losses
	}
	text, known := c.Secrets[was]
	before, err := kube.ParseExtras(text)
	if !known || err != nil {
		return append(losses, "delete the objects that leave "+catalog.OptExtraManifests+"; its present value cannot be read, so they cannot be named")
	}
	// The masters refuse new manifests that do not parse.
	after, _ := kube.ParseExtras(c.Secrets[now])
	stays := map[objectID]bool{}
	for _, o := range after {
		stays[idOf(o)] = true
	}
	for _, o := range before {
		if id := idOf(o); !stays[id] && !kube.HoldsData(id.kind) {
			losses = append(losses, "delete "+kube.Describe(o))
		}
	}
	return losses
}

// droppedAddons names the add-ons' objects that a new patch drops.
func (c Change) droppedAddons() []string {
	drops := func(s spec.Spec) (objects []string) {
		for _, p := range s.Addons().Patches {
			if p.Drop {
				objects = append(objects, p.Kind+" "+p.Name)
			}
		}
		return objects
	}
	return dropped("delete %s, which "+catalog.OptAddonPatches+" drops", drops(c.Next.Spec), drops(c.Now.Spec))
}

// dropped words each name that is in before and not in after.
func dropped(format string, before, after []string) (losses []string) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(before))) {
		if !slices.Contains(after, name) {
			losses = append(losses, fmt.Sprintf(format, name))
		}
	}
	return losses
}
