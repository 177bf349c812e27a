package payload

import "coven/shared/catalog"

// ForRole lists the files that a unit of the role needs on its machine.
func (m Manifest) ForRole(role catalog.Role) []File {
	switch role {
	case catalog.Master:
		return m.Select(UseNode, UseMaster, UseClient)
	case catalog.Worker:
		return m.Select(UseNode)
	case catalog.E2E:
		return m.Select(UseE2E, UseClient)
	}
	return nil
}
