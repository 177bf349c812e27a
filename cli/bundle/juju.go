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

// recovering calls Juju's library, which panics on some bundles.
func recovering(call func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the bundle parser crashed: %v; please report this with the bundle", p)
		}
	}()
	return call()
}

// merge has Juju apply the overlays. It returns nil after a fault.
func (l *loader) merge() (data *charm.BundleData) {
	err := recovering(func() (err error) {
		data, err = charm.ReadAndMergeBundleData(l.documents)
		return err
	})
	if err != nil {
		l.report.fault(l.origins.bundle.at, "cannot merge the bundle: %v", err)
		return nil
	}
	if len(data.Applications) == 0 {
		l.report.fault(l.origins.bundle.of(keyApplications), "the bundle has no applications; list them under the key applications")
		return nil
	}
	// The merge leaves out an overlay's default-base.
	for _, document := range l.documents {
		if document.Data.DefaultBase != "" {
			data.DefaultBase = document.Data.DefaultBase
		}
	}
	for _, name := range slices.Sorted(maps.Keys(data.Saas)) {
		l.report.fault(l.origins.saas[name], "Coven cannot use %q from another model; remove it from saas", name)
	}
	return data
}

// verifier runs Juju's own checks, and finds the line of each of its errors.
type verifier struct {
	report  *report
	origins *origins
	data    *charm.BundleData
	// placementInDoubt hides the errors that would only follow from a refused placement.
	placementInDoubt bool
}

// verify has Juju check the bundle. The earlier steps have removed what they refused,
// so nothing is reported twice.
func (v verifier) verify() {
	v.data.Saas = nil
	err := recovering(func() error { return v.data.VerifyWithCharms(checkConstraints, nil, nil, jujuCharms()) })
	if all, ok := errors.AsType[*charm.VerificationError](err); ok {
		for _, e := range all.Errors {
			v.reportJuju(e.Error())
		}
	} else if err != nil {
		v.report.fault(v.origins.bundle.at, "cannot verify the bundle: %v", err)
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

func (v verifier) reportJuju(message string) {
	subject := v.origins.bundle
	if m := jujuSubject.FindStringSubmatch(message); m != nil {
		name, _ := strconv.Unquote(m[2])
		if app, ok := v.origins.applications[name]; ok && m[1] == "application" {
			subject = app.origin
		} else if machine, ok := v.origins.machines[name]; ok {
			subject = machine
		}
	}
	for _, f := range jujuFaults {
		switch {
		case !f.message.MatchString(message):
			continue
		case f.ofPlacement && v.placementInDoubt:
		case f.fix == "":
			v.report.fault(subject.of(f.key), "%s", message)
		default:
			v.report.fault(subject.of(f.key), "%s; %s", message, f.fix)
		}
		return
	}
	v.report.fault(subject.at, "%s", message)
}
