package charmed

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Report tells the operator what became of a bundle.
type Report struct {
	Applications []ApplicationOutcome
	// Options has those that the bundle sets, and the defaults that differ in Coven.
	Options []OptionOutcome
	// NeedlessRelations counts the relations whose job Coven does by itself.
	NeedlessRelations int

	losses []string
	// versions are the minor versions of Kubernetes that the nodes ask for.
	versions []string
	// floating is set when the channel of some node names no version.
	floating bool
}

// ApplicationOutcome is what became of an application.
type ApplicationOutcome struct {
	Name    string
	Units   int
	Becomes string
}

// OptionOutcome is what became of an option.
type OptionOutcome struct {
	Place
	// Default is set when the bundle leaves the option to the charm.
	Default bool
	Becomes string
}

var minorVersion = regexp.MustCompile(`^v?(\d+\.\d+)\b`)

func minor(text string) string {
	if match := minorVersion.FindStringSubmatch(strings.TrimSpace(text)); match != nil {
		return match[1]
	}
	return ""
}

func (r *Report) ask(channel string) {
	if version := minor(channel); version == "" {
		r.floating = true
	} else if !slices.Contains(r.versions, version) {
		r.versions = append(r.versions, version)
	}
}

func (r *Report) lose(losses ...string) {
	for _, loss := range losses {
		if !slices.Contains(r.losses, loss) {
			r.losses = append(r.losses, loss)
		}
	}
}

// Losses lists, in sentences, what the bundle would give under Juju and does
// not give on a cluster with that version of Kubernetes.
func (r *Report) Losses(kubernetes string) []string {
	runs := minor(kubernetes)
	var version []string
	if others := slices.DeleteFunc(slices.Clone(r.versions), func(v string) bool { return v == runs }); len(others) > 0 {
		version = []string{fmt.Sprintf("Kubernetes %s: the cluster runs %s, so check your manifests for APIs that differ.", strings.Join(others, " and "), runs)}
	} else if r.floating {
		version = []string{fmt.Sprintf("The Kubernetes version that the charms' channel picks: the cluster runs %s.", runs)}
	}
	return append(version, r.losses...)
}
