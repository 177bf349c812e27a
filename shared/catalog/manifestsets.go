package catalog

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"coven/shared/text"
)

// The limits of the extra manifests.
const (
	// MaxSetBytes and MaxSetObjects hold for one set.
	MaxSetBytes   = 32 << 20
	MaxSetObjects = 10_000
	// MaxSets and MaxManifestBytes hold for all sets together.
	MaxSets          = 100
	MaxManifestBytes = 64 << 20
)

// ManifestsResource is the Juju resource that brings the masters the named sets.
const ManifestsResource = "manifests"

// SetPrefix starts the name of each option that holds a named set of extra manifests.
const SetPrefix = OptExtraManifests + "."

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// SetNameRule tells how the name of a set is made.
const SetNameRule = "the name of a set is at most 63 lower-case letters, digits and '-', as in " + SetPrefix + "cert-manager"

// IsNamedSet reports whether an option holds a named set. No charm lists these options, and a spec has one only while it is set.
func IsNamedSet(option string) bool {
	name, ok := strings.CutPrefix(option, SetPrefix)
	return ok && dnsLabel.MatchString(name)
}

// IsSet reports whether an option holds extra manifests: a named set, or the one with no name.
func IsSet(option string) bool { return option == OptExtraManifests || IsNamedSet(option) }

// MaxValueBytes is the size limit of a file that holds an option's value.
func MaxValueBytes(option string) int {
	if IsSet(option) {
		return MaxSetBytes
	}
	return text.MaxBytes
}

// ObjectID tells objects apart as the API does, whatever version they are written in.
type ObjectID struct {
	schema.GroupKind
	// Namespace is empty for the namespace "default" too, since only the API knows the scope of every kind.
	Namespace, Name string
}

// IDOf returns an object's ID.
func IDOf(kind schema.GroupKind, namespace, name string) ObjectID {
	// Charts often give a namespace to objects that have none, and the API ignores it.
	if namespace == "default" || IsClusterWide(kind) {
		namespace = ""
	}
	return ObjectID{kind, namespace, name}
}

func (id ObjectID) String() string { return id.Kind + " " + path.Join(id.Namespace, id.Name) }

// IsClusterWide knows the kinds without a namespace that manifests usually hold. It serves where there
// is no API to ask. When an object is applied, the API's discovery says whether its kind has a namespace.
func IsClusterWide(kind schema.GroupKind) bool {
	switch kind.Group {
	case "admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io", "flowcontrol.apiserver.k8s.io", "node.k8s.io":
		return true
	case "", "networking.k8s.io", "rbac.authorization.k8s.io", "scheduling.k8s.io", "storage.k8s.io",
		"gateway.networking.k8s.io", "snapshot.storage.k8s.io":
		return slices.Contains([]string{
			"Namespace", "PersistentVolume", "IngressClass", "ClusterRole", "ClusterRoleBinding", "PriorityClass", "StorageClass", "CSIDriver",
			"GatewayClass", "VolumeSnapshotClass",
		}, kind.Kind)
	}
	return false
}

// SetChecker checks the rules that hold between sets, which it is given one by one. Its zero value is ready.
type SetChecker struct {
	owners map[ObjectID]string
	bytes  int
}

// Add refuses a set that shares an object with an earlier one, or that makes all of them too large.
func (c *SetChecker) Add(option string, bytes int, objects []ObjectID) (err error) {
	if c.owners == nil {
		c.owners = map[ObjectID]string{}
	}
	if c.bytes += bytes; c.bytes > MaxManifestBytes {
		return fmt.Errorf("all sets together would be larger than the limit of %d MiB; take some out", MaxManifestBytes>>20)
	}
	for _, id := range objects {
		if other := c.owners[id]; other != "" && other != option && err == nil {
			err = fmt.Errorf("%s is in %s too; keep it in one set, or to move it, give both sets in one command", id, other)
		}
		c.owners[id] = cmp.Or(c.owners[id], option)
	}
	return err
}
