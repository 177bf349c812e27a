package extras

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/spec"
)

// texts has the values of sets by their names.
type texts map[string]string

func (t texts) seal(into spec.Secrets) spec.Sets {
	sets := spec.Sets{}
	for name, text := range t {
		sets[catalog.SetPrefix+name] = into.Add(text)
	}
	return sets
}

func libraryOf(vault spec.Secrets) *Library {
	return &Library{Vault: func(ref spec.SecretRef) (string, bool) { text, held := vault[ref]; return text, held }}
}

func configMaps(names ...string) (text string) {
	for _, name := range names {
		text += fmt.Sprintf("--- {apiVersion: v1, kind: ConfigMap, metadata: {name: %s}}\n", name)
	}
	return text
}

// fakeCluster is a cluster in memory, in which names alone tell objects apart.
type fakeCluster struct {
	vault       spec.Secrets
	library     *Library
	sets        spec.Sets
	applied     map[string]*memory
	versions    map[string]int
	inventories map[string]kube.Inventory
	refusals    map[string]error
	finalizing  map[string]time.Time
	// calls has each apply and deletion.
	calls []string
	last  result
}

func newFakeCluster() *fakeCluster {
	vault := spec.Secrets{}
	return &fakeCluster{
		vault: vault, library: libraryOf(vault), applied: map[string]*memory{}, versions: map[string]int{},
		inventories: map[string]kube.Inventory{}, refusals: map[string]error{}, finalizing: map[string]time.Time{},
	}
}

func (c *fakeCluster) configure(t texts) { c.sets = t.seal(c.vault) }

// keep runs one set once, and returns the calls that it made.
func (c *fakeCluster) keep(ctx context.Context, name string) (string, error) {
	if c.calls = nil; c.applied[name] == nil {
		c.applied[name] = newMemory()
	}
	r := run{
		cluster: c, library: c.library, option: catalog.SetPrefix + name, sets: c.sets, memory: c.applied[name],
		newest: func() (spec.Sets, bool) { return c.sets, true },
		change: func(_ string, do func() error) error { return do() },
	}
	var err error
	c.last, err = r.keep(ctx)
	return strings.Join(c.calls, ", "), err
}

func (c *fakeCluster) objects() string {
	return strings.Join(slices.Sorted(maps.Keys(c.versions)), " ")
}

func (*fakeCluster) Locate(_ context.Context, kind schema.GroupVersionKind, namespace, name string) (kube.Entry, error) {
	return kube.Entry{Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Resource: strings.ToLower(kind.Kind) + "s", Namespace: namespace, Name: name}, nil
}

func (c *fakeCluster) Versions(_ context.Context, entries []kube.Entry) map[kube.Entry]string {
	versions := map[kube.Entry]string{}
	for _, e := range entries {
		if version, exists := c.versions[e.Name]; exists {
			versions[e] = fmt.Sprint(version)
		}
	}
	return versions
}

func (c *fakeCluster) Apply(_ context.Context, e kube.Entry, _ kube.Object, _ kube.Changer) (string, error) {
	if c.calls = append(c.calls, "apply "+e.Name); c.refusals[e.Name] != nil {
		return "", c.refusals[e.Name]
	}
	c.versions[e.Name]++
	return fmt.Sprint(c.versions[e.Name]), nil
}

func (c *fakeCluster) Delete(_ context.Context, e kube.Entry, _ kube.Changer) (time.Time, error) {
	if _, exists := c.versions[e.Name]; exists {
		c.calls = append(c.calls, "delete "+e.Name)
	}
	if c.finalizing[e.Name].IsZero() {
		delete(c.versions, e.Name)
	}
	return c.finalizing[e.Name], nil
}

func (c *fakeCluster) ReadInventory(_ context.Context, set string) (kube.Inventory, error) {
	return c.inventories[set], nil
}

func (c *fakeCluster) StoreInventory(_ context.Context, inv kube.Inventory) (string, error) {
	if len(inv.Entries) == 0 {
		delete(c.inventories, inv.Set)
		return "", nil
	}
	inv.Version = "1"
	c.inventories[inv.Set] = inv
	return inv.Version, nil
}

func (c *fakeCluster) Inventories(context.Context) ([]string, error) {
	return slices.Collect(maps.Keys(c.inventories)), nil
}
