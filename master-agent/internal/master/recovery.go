package master

import "coven/shared/agent"

// recovery is the part of the role that saves a cluster and brings it back.
func (m *master) recovery() agent.Role { return agent.Role{} }
