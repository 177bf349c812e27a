package payload

import (
	"fmt"
	"strings"

	"golang.org/x/mod/semver"
)

// UsedMark is a file in a machine's copy of each payload that the cluster has used. A copy without it may be
// waiting for an upgrade that has not been requested yet.
const UsedMark = ".used"

// CheckUpgrade returns an error, with the upgrade path to take, if a cluster cannot move between two payloads.
// Equal versions pass, since a payload may have been rebuilt or have gained an optional part.
func CheckUpgrade(from, to Manifest) error {
	if from.Arch != to.Arch {
		return fmt.Errorf("cannot upgrade: the cluster runs on %s and the payload is for %s; build the payload on an %[1]s host", from.Arch, to.Arch)
	}
	if err := checkStep("Kubernetes", from.Kubernetes, to.Kubernetes); err != nil {
		return err
	}
	return checkStep("etcd", from.Etcd, to.Etcd)
}

// SameMinor reports whether two versions, such as "v1.37.2" and "1.37.0-rc.1", are of one minor release. It is
// false if either is not a version.
func SameMinor(a, b string) bool {
	x, okA := parseVersion(a)
	y, okB := parseVersion(b)
	return okA && okB && x.major == y.major && x.minor == y.minor
}

func checkStep(program, from, to string) error {
	old, okOld := parseVersion(from)
	next, okNext := parseVersion(to)
	var fault string
	switch {
	case !okOld:
		fault = fmt.Sprintf("the cluster's version %q is not like v1.2.3; use the Coven that built its payload", from)
	case !okNext:
		fault = fmt.Sprintf("the payload's version %q is not like v1.2.3; build the payload again", to)
	case semver.Compare(next.text, old.text) < 0:
		return fmt.Errorf("cannot downgrade %s from %s to %s; use a payload with %[1]s %[2]s or newer, or destroy the model and restore a backup that was made on %[3]s", program, from, to)
	case next.major != old.major:
		fault = "this Coven knows no path between major versions; use a newer Coven"
	case next.minor == old.minor+2:
		fault = fmt.Sprintf("it moves one minor version at a time; upgrade to %s first, then %s", old.later(1), next.later(0))
	case next.minor > old.minor+2:
		fault = fmt.Sprintf("it moves one minor version at a time; upgrade to %s first, then %s, and so on to %s", old.later(1), old.later(2), next.later(0))
	default:
		return nil
	}
	return fmt.Errorf("cannot upgrade %s from %s to %s: %s", program, from, to, fault)
}

type version struct {
	// text starts with "v", which etcd leaves out when it reports its own.
	text         string
	major, minor int
}

func parseVersion(text string) (version, bool) {
	v := version{text: "v" + strings.TrimPrefix(text, "v")}
	_, err := fmt.Sscanf(semver.MajorMinor(v.text), "v%d.%d", &v.major, &v.minor)
	return v, err == nil
}

// later names the minor release that comes n after v's, as "1.37".
func (v version) later(n int) string { return fmt.Sprintf("%d.%d", v.major, v.minor+n) }

// Cluster tells which payloads are in use.
type Cluster interface {
	PayloadsInUse() []string
	OnlyEtcdOf(id string) bool
}

// CheckCluster is CheckUpgrade from every payload in use. It skips one for which find returns nil.
func CheckCluster(c Cluster, to Manifest, find func(id string) *Payload) error {
	for _, id := range c.PayloadsInUse() {
		p := find(id)
		if p == nil {
			continue
		}
		from := p.Manifest
		if c.OnlyEtcdOf(id) {
			from.Kubernetes = to.Kubernetes
		}
		if err := CheckUpgrade(from, to); err != nil {
			return err
		}
	}
	return nil
}
