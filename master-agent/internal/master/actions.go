package master

import (
	"context"
	"maps"
	"time"

	"coven/master-agent/internal/commit"
	"coven/master-agent/internal/localvolumes"
	"coven/master-agent/internal/rotation"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
)

const restartTimeout = 5 * time.Minute

// actions lists a master's actions: those of any node, and its own.
func (m *master) actions() map[string]agent.Action {
	changes := &commit.Actions{Unit: m.unit, Proposals: m.proposals, Planner: m.planner}
	actions := m.node.Actions.All()
	maps.Copy(actions, map[string]agent.Action{
		catalog.ActPlan:          changes.PlanHeld,
		catalog.ActApply:         changes.ApplyHeld,
		catalog.ActHistory:       changes.History,
		catalog.ActRollback:      changes.RollBack,
		catalog.ActResumeRollout: changes.ResumeRollout,
		catalog.ActEvictUnit:     changes.EvictUnit,
		catalog.ActMoveUnit:      changes.MoveUnit,
		catalog.ActUnfence:       changes.Unfence,
		catalog.ActDefragment:    m.member.Defragment,
		catalog.ActEtcdStatus:    m.member.Status,
		catalog.ActBackup:        m.backups.Save,
		catalog.ActBackupNow:     m.offsite.SendNow,
		catalog.ActListBackups:   m.offsite.List,
		catalog.ActListSnapshots: m.snapshots.List,
		catalog.ActRecoverQuorum: m.restorer.RecoverQuorum,
		catalog.ActRestore:       m.restorer.Restore,
		catalog.ActRestart:       m.restart,
	})
	actions[catalog.ActDiscardVolumes] = localvolumes.Consent{Replica: m.unit.Replica, Secrets: m.secrets}.Discard
	actions[catalog.ActGetMonitoringConfig] = m.secrets.GetMonitoringConfig
	actions[catalog.ActRotate] = rotation.Starter{Ledger: m.writer, Secrets: m.secrets, Lost: m.election.Lost}.Rotate
	maps.Copy(actions, m.users.Actions())
	maps.Copy(actions, m.users.Actions())
	return actions
}

func (m *master) restart(ctx context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
	ctx, cancel := context.WithTimeout(ctx, restartTimeout)
	defer cancel()
	results, err := m.node.Actions.Restart(ctx, log)
	if err != nil {
		return results, err
	}
	return results, m.pods.Restart(ctx, results, log)
}
