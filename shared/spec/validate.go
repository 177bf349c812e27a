package spec

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"coven/shared/catalog"
)

// MaxUnits is the most units that a model holds.
const MaxUnits = 5000

// maxAppName leaves room for "-NUMBER" in a host name of 63 characters.
const maxAppName = 52

var (
	appName   = regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]*[a-z][a-z0-9]*)*$`)
	sha256Hex = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// FieldError is a fault in a spec. App and Option say where, if it has a place.
type FieldError struct {
	App    string
	Option string
	Err    error
}

func (e *FieldError) Error() string {
	switch {
	case e.Option != "":
		return fmt.Sprintf("option %s of %s: %v", e.Option, e.App, e.Err)
	case e.App != "":
		return fmt.Sprintf("application %s: %v", e.App, e.Err)
	}
	return e.Err.Error()
}

func (e *FieldError) Unwrap() error { return e.Err }

// Validate returns the faults of Check as one error.
func (s Spec) Validate() error {
	var errs []error
	for _, e := range s.Check() {
		errs = append(errs, e)
	}
	return errors.Join(errs...)
}

// Check lists all that is wrong with a completed spec.
func (s Spec) Check() []*FieldError {
	var faults []*FieldError
	fault := func(app, option, format string, args ...any) {
		faults = append(faults, &FieldError{App: app, Option: option, Err: fmt.Errorf(format, args...)})
	}
	if s.APIVersion != APIVersion {
		fault("", "", "the spec has apiVersion %q and this Coven reads %s; use a newer Coven", s.APIVersion, APIVersion)
		return faults
	}
	master := s.MasterApp()
	if master == "" {
		fault("", "", "no application runs the control plane; add one with charm %s", catalog.ForRole(catalog.Master).Name)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Applications)) {
		app := s.Applications[name]
		if app.Role == catalog.Master && name != master {
			fault(name, "", "%s already runs the control plane; raise its num_units instead", master)
		}
		faults = append(faults, app.Check(name)...)
	}
	for _, r := range s.Relations {
		if !s.hasEndpoint(r.Provider, r.Endpoint, catalog.Provides) || !s.hasEndpoint(r.Requirer, r.Endpoint, catalog.Requires) {
			fault("", "", "relation %s does not join a provider to a requirer", r)
		}
		if r.Endpoint == catalog.CephClient && r.Provider != s.CephApp() {
			fault(r.Provider, "", "%s is related to %s already, and takes one Ceph; remove that relation first", master, s.CephApp())
		}
	}
	if app := s.CephApp(); app != "" && len(s.Ceph().Monitors) > 0 {
		fault(master, catalog.OptCephMonitors, "%s is related too, and a cluster takes one Ceph; clear the option, or remove the relation", app)
	}
	for _, image := range s.Images {
		if !sha256Hex.MatchString(image.SHA256) {
			fault("", "", "image archive %q is not named by its SHA-256", image.SHA256)
		}
	}
	return faults
}

// Check lists the faults of one application, without regard to the others.
func (a Application) Check(name string) []*FieldError {
	var faults []*FieldError
	fault := func(option, format string, args ...any) {
		faults = append(faults, &FieldError{App: name, Option: option, Err: fmt.Errorf(format, args...)})
	}
	charm := catalog.ForRole(a.Role)
	switch {
	case !appName.MatchString(name) || len(name) > maxAppName:
		fault("", "the name is not valid; use at most %d lower-case letters, digits and '-', with a letter first and in each part", maxAppName)
	case charm.Name == "":
		fault("", "there is no role %q", a.Role)
	}
	p, unknown := a.parse(), maps.Clone(a.Options)
	var sets setsCheck
	for _, o := range a.Declared() {
		text := a.Options[o.Name]
		delete(unknown, o.Name)
		err := p.faults[o.Name]
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			err = errors.New("it is not text; save it as UTF-8")
		} else if catalog.IsSet(o.Name) && text != "" {
			err = sets.add(o.Name, text)
		} else if o.Secret && text != "" && !SecretRef(text).Valid() {
			err = o.Check(text)
		}
		if err != nil {
			fault(o.Name, "%w", err)
		}
	}
	for option := range unknown {
		fault(option, "%s has no such option", charm.Name)
	}
	slices.SortStableFunc(faults, func(a, b *FieldError) int { return strings.Compare(a.Option, b.Option) })
	v := &p.settings
	faults = slices.Concat(faults, checkRangeOptions(name, v), a.checkVirtualAddresses(name), a.checkPool(name))
	faults = append(faults, a.checkBackupOptions(name, p)...)
	if len(v.CephMonitors) > 0 && a.secret(catalog.OptCephKey) == "" {
		fault(catalog.OptCephMonitors, "Ceph needs a key too; set %s", catalog.OptCephKey)
	}
	if len(v.Runtimes) > 0 && v.CRISocket != "" {
		fault(catalog.OptExtraRuntimes, "Coven does not configure the runtime that %s names; clear this option, set them up there, and give their RuntimeClasses in %s", catalog.OptCRISocket, catalog.OptExtraManifests)
	}
	if v.ProxyMode == catalog.IPTables && v.ProxyConfig["mode"] != nil {
		fault(catalog.OptProxyConfig, "its mode would undo %s; remove it", catalog.OptProxyMode)
	}
	if len(faults) == 0 && a.Role == catalog.Master {
		return a.controlPlane().check(name)
	}
	return faults
}

func (s Spec) hasEndpoint(app, name string, side catalog.Side) bool {
	e, ok := catalog.ForRole(s.Applications[app].Role).Endpoint(name)
	return ok && e.Side == side
}

// CheckChange refuses a valid spec that a cluster founded on old cannot follow.
func (s Spec) CheckChange(old Spec) error {
	var errs []error
	for _, app := range slices.Sorted(maps.Keys(old.Applications)) {
		role, since := old.Applications[app].Role, "the cluster is founded"
		if role != catalog.Master {
			if since = "the application is deployed"; s.Applications[app].Role != role {
				continue
			}
		}
		was, now := old.Applications[app], s.Applications[app]
		for _, o := range catalog.ForRole(role).Options {
			if o.Fixed == "" || now.value(&o) == was.value(&o) || o.Extends(now.value(&o), was.value(&o)) {
				continue
			}
			err := fmt.Errorf("it cannot change once %s, because %s; set it back to %q", since, o.Fixed, was.value(&o))
			if o.Grows {
				err = fmt.Errorf("%w, and add any further range after that, with a comma", err)
			}
			errs = append(errs, &FieldError{App: app, Option: o.Name, Err: err})
		}
	}
	return errors.Join(errs...)
}
