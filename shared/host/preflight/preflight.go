// Package preflight checks that a machine can become a node.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"coven/shared/suggest"
)

// Check is one named condition.
type Check struct {
	Name string
	// Run returns what is wrong, with the fix.
	Run func(ctx context.Context) error
	// Package, if set, is the distribution's package that fixes a failure.
	Package string
}

// Run runs each check once. It returns all failures together; those of ignored
// checks come back as warnings.
func Run(ctx context.Context, checks []Check, ignored []string) (warnings []string, err error) {
	var failures, names []string
	for _, c := range checks {
		fault := c.Run(ctx)
		if fault == nil {
			continue
		}
		line := fmt.Sprintf("%s: %s", c.Name, strings.ReplaceAll(fault.Error(), "\n", "; "))
		// The advice lists the ignored checks too, because the new value replaces the old setting.
		names = append(names, c.Name)
		if slices.Contains(ignored, c.Name) {
			warnings = append(warnings, "ignored check "+line)
		} else {
			failures = append(failures, line)
		}
	}
	if failures == nil {
		return warnings, nil
	}
	failures = append(failures, "to go on regardless, set ignore-preflight-errors to "+strings.Join(names, ","))
	return warnings, errors.New(strings.Join(failures, "\n"))
}

// Known refuses a name that no check has.
func Known(checks []Check, names []string) error {
	var known []string
	for _, c := range checks {
		known = append(known, c.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("there is no preflight check %q; %s", name, suggest.Hint(name, known))
		}
	}
	return nil
}
