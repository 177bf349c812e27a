package build

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/mod/semver"
)

// Variant picks one of the payloads that this Coven can build. The zero value is
// the default: the newest Kubernetes, and no optional part.
type Variant struct {
	// Kubernetes is a pinned version, as "1.36" or "v1.36.3".
	Kubernetes string
	// With names optional parts, in any order.
	With []string
}

// Check refuses a version or a part that is not pinned.
func (v Variant) Check() error {
	_, err := pinnedRecipe(v)
	return err
}

// Command is the command line that builds the variant.
func (v Variant) Command() string {
	command := "coven payload build"
	if v.Kubernetes != "" {
		command += " --kubernetes " + v.Kubernetes
	}
	if len(v.With) > 0 {
		command += " --with " + strings.Join(v.With, ",")
	}
	return command
}

// Versions lists the pinned minor versions of Kubernetes, the default first.
func Versions() []string {
	var versions []string
	for _, r := range releases {
		versions = append(versions, r.minor)
	}
	return versions
}

// release is a minor version of Kubernetes, with the pins of it and its etcd.
type release struct {
	minor string
	pins  pinSet
}

// releases has the default first. The others take everything but Kubernetes and
// etcd from the default, so those files are built once and are the same in all.
var releases = []release{{"1.37", upstreamPins}, {"1.36", "kubernetes-1.36"}}

func (v Variant) release() (release, error) {
	if v.Kubernetes == "" {
		return releases[0], nil
	}
	wanted := "v" + strings.TrimPrefix(v.Kubernetes, "v")
	var choices []string
	for _, r := range releases {
		_, p, err := r.pins.read()
		if err != nil {
			return release{}, err
		}
		full := p.versions[kubernetesModule]
		if slices.Contains([]string{full, semver.MajorMinor(full)}, wanted) {
			return r, nil
		}
		choices = append(choices, fmt.Sprintf("%s (%s)", r.minor, full))
	}
	return release{}, fmt.Errorf("this Coven has no pins for Kubernetes %q; choose %s", v.Kubernetes, strings.Join(choices, " or "))
}
