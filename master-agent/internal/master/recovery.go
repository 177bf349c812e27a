package master

import (
	"coven/shared/agent"
	"coven/shared/agent/phase"
)

// recovery is the part of the role that saves a cluster and brings it back.
func (m *master) recovery() agent.Role {
	return agent.Role{Phases: []phase.Phase{m.scheduledSnapshots()}}
}
