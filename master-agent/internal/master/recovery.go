package master

import (
	"github.com/spf13/cobra"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
)

// recovery is the part of the role that saves a cluster and brings it back.
func (m *master) recovery() agent.Role {
	return agent.Role{
		Phases: []phase.Phase{m.scheduledSnapshots()},
		Actions: map[string]agent.Action{
			catalog.ActBackup:        m.backup,
			catalog.ActListSnapshots: m.listSnapshots,
			catalog.ActRecoverQuorum: m.recoverQuorum,
			catalog.ActRestore:       m.restore,
		},
		Routes: []agent.Route{
			{Pattern: "GET " + api.BackupPath, Allow: agent.Operators, Handle: m.sendBackup},
			{Pattern: "POST " + api.OperatorsPath, Allow: agent.Operators, Handle: agent.JSON(m.changeOperators)},
		},
		Commands: []*cobra.Command{
			pipe(api.RestoreCommand, "Read an order from standard input, and make this machine the first master of a restored cluster", m.succeed),
			pipe(api.AdmitCommand, "Read an operator's public key from standard input, admit it, and print the model's keys", m.admitOperator),
		},
	}
}
