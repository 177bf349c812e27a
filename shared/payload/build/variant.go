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
	// Arch is one of Arches, or empty for the host's.
	Arch string
}

func (v Variant) isNative() bool { return v.Arch == "" || v.Arch == arch }

// InRelease reports whether a release's payload serves for v. That has the newest Kubernetes and every part.
func (v Variant) InRelease() bool {
	r, err := v.release()
	return err == nil && r == releases[0] && v.isNative()
}

// Check refuses a version, a part or an architecture that this Coven cannot build.
func (v Variant) Check() error {
	_, err := pinnedRecipe(v)
	return err
}

// Command is the command line that builds the variant.
func (v Variant) Command() string {
	return strings.Join(append([]string{"coven payload build"}, v.Flags()...), " ")
}

// Flags are the flags of Command.
func (v Variant) Flags() (flags []string) {
	if v.Kubernetes != "" {
		flags = append(flags, "--kubernetes", v.Kubernetes)
	}
	if len(v.With) > 0 {
		flags = append(flags, "--with", strings.Join(v.With, ","))
	}
	if !v.isNative() {
		flags = append(flags, "--arch", v.Arch)
	}
	return flags
}

// Pinned lists the pinned versions of Kubernetes in full, the default first.
func Pinned() (versions []string, err error) {
	for _, r := range releases {
		_, p, err := r.pins.read()
		if err != nil {
			return nil, err
		}
		versions = append(versions, p.versions[kubernetesModule])
	}
	return versions, nil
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
