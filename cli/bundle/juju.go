package bundle

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/juju/charm/v12"
)

// documents is the source that Juju's library merges.
type documents []*charm.BundleDataPart

func (d documents) Parts() []*charm.BundleDataPart { return d }

// BasePath does not matter: only the last part of a charm's path is used.
func (documents) BasePath() string { return "" }

// ResolveInclude has no work: the first pass includes files, as it knows the line.
func (documents) ResolveInclude(path string) ([]byte, error) {
	return nil, fmt.Errorf("cannot include %s", path)
}

// guarded calls Juju's library, which panics on some bundles.
func guarded(call func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the bundle parser crashed: %v; please report this with the bundle", p)
		}
	}()
	return call()
}

func (r *reader) merge() (data *charm.BundleData, ok bool) {
	err := guarded(func() (err error) {
		data, err = charm.ReadAndMergeBundleData(r.documents)
		return err
	})
	if err != nil {
		r.fault(r.origins.bundle.at, "cannot merge the bundle: %v", err)
		return nil, false
	}
	if len(data.Applications) == 0 {
		r.fault(r.origins.bundle.of(keyApplications), "the bundle has no applications; list them under the key applications")
		return nil, false
	}
	// The merge leaves out an overlay's default-base.
	for _, document := range r.documents {
		if document.Data.DefaultBase != "" {
			data.DefaultBase = document.Data.DefaultBase
		}
	}
	for _, name := range slices.Sorted(maps.Keys(data.Saas)) {
		r.fault(r.origins.saas[name], "Coven cannot use %q from another model; remove it from saas", name)
	}
	return data, true
}

// verify has Juju check the bundle. By now the names that the other steps
// refused are out of it, so nothing is reported twice.
func (r *reader) verify(data *charm.BundleData) {
	data.Saas = nil
	err := guarded(func() error { return data.VerifyWithCharms(checkConstraints, nil, nil, jujuCharms()) })
	if all, ok := errors.AsType[*charm.VerificationError](err); ok {
		for _, e := range all.Errors {
			r.reportJuju(e.Error())
		}
	} else if err != nil {
		r.fault(r.origins.bundle.at, "cannot verify the bundle: %v", err)
	}
}

const (
	quoted    = `"(?:[^"\\]|\\.)*"`
	fixSeries = "name a release, like noble"
	fixBase   = "write one like ubuntu@24.04"
)

// jujuSubject finds the application or machine that an error of Juju's is about.
var jujuSubject = regexp.MustCompile(`(?:^|in |for |invalid )(application|machine)(?: id)? (` + quoted + `)`)

// jujuFaults tells which key each of Juju's errors is about, as they carry only text.
var jujuFaults = []struct {
	message *regexp.Regexp
	key     string
	fix     string
	// ofPlacement marks a fault that may follow from a refused placement.
	ofPlacement bool
}{
	{message: regexp.MustCompile(`^invalid constraints`), key: keyConstraints},
	{message: regexp.MustCompile(`^bundle declares an invalid base`), key: keyDefaultBase, fix: fixBase},
	{message: regexp.MustCompile(`(^|declares an )invalid base`), key: keyBase, fix: fixBase},
	{message: regexp.MustCompile(`(^|declares an )invalid series`), key: keySeries, fix: fixSeries},
	{message: regexp.MustCompile(`^invalid machine id`), fix: "number machines 0, 1, 2 and so on"},
	{message: regexp.MustCompile(`^too many units`), key: keyTo, fix: "shorten the list or raise num_units"},
	{message: regexp.MustCompile(`is not referred to`), fix: "name it in an application's to, or remove it", ofPlacement: true},
}

func (r *reader) reportJuju(message string) {
	subject := r.origins.bundle
	if m := jujuSubject.FindStringSubmatch(message); m != nil {
		name, _ := strconv.Unquote(m[2])
		if app, ok := r.origins.applications[name]; ok && m[1] == "application" {
			subject = app.origin
		} else if machine, ok := r.origins.machines[name]; ok {
			subject = machine
		}
	}
	for _, f := range jujuFaults {
		switch {
		case !f.message.MatchString(message):
			continue
		case f.ofPlacement && r.placementInDoubt:
		case f.fix == "":
			r.fault(subject.of(f.key), "%s", message)
		default:
			r.fault(subject.of(f.key), "%s; %s", message, f.fix)
		}
		return
	}
	r.fault(subject.at, "%s", message)
}
