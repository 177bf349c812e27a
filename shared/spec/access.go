package spec

import "strings"

// OwnAuthorization names an extra argument by which the operator chooses the API server's authorizers, or is "".
// The API server takes no such flag together with Coven's list of authorizers.
func (s Spec) OwnAuthorization() string {
	for _, f := range s.Master().Settings().APIArgs {
		if strings.HasPrefix(f.Name, "authorization-") {
			return f.Name
		}
	}
	return ""
}

// RefusesRemoved reports whether the API servers check each caller against the removals.
func (s Spec) RefusesRemoved() bool {
	return s.Master().Settings().Access.RefuseRemoved && s.OwnAuthorization() == ""
}
