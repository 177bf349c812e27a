package spec

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"coven/shared/catalog"
)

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
			if o.Fixed != "" && now.value(&o) != was.value(&o) {
				err := fmt.Errorf("it cannot change once %s, because %s; set it back to %q", since, o.Fixed, was.value(&o))
				errs = append(errs, &FieldError{App: app, Option: o.Name, Err: err})
			}
		}
	}
	return errors.Join(errs...)
}
