package spec

import (
	"errors"
	"fmt"

	"coven/shared/catalog"
)

// CheckChange refuses a valid spec that a cluster founded on old cannot follow.
func (s Spec) CheckChange(old Spec) error {
	master := old.MasterApp()
	was, now := old.options(master), s.options(master)
	var errs []error
	for _, o := range catalog.ForRole(catalog.Master).Options {
		if o.Fixed != "" && now(o.Name) != was(o.Name) {
			err := fmt.Errorf("it cannot change once the cluster is founded, because %s; set it back to %q", o.Fixed, was(o.Name))
			errs = append(errs, &FieldError{App: master, Option: o.Name, Err: err})
		}
	}
	return errors.Join(errs...)
}
