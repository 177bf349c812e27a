package losses

import (
	"fmt"

	"coven/shared/catalog"
)

// backups names the end of the scheduled backups, and a retention that keeps fewer than before.
func (c Change) backups() (losses []string) {
	now, next := c.Now.Spec.Backups(), c.Next.Spec.Backups()
	if now.Scheduled() && !next.Scheduled() {
		losses = append(losses, fmt.Sprintf("stop the scheduled backups to %s", now.Destination))
	}
	if fewer := next.Count > 0 && (now.Count == 0 || next.Count < now.Count); fewer && now.Destination.IsSet() && next.Destination.IsSet() {
		losses = append(losses, fmt.Sprintf("delete all but the newest %d of the cluster's backups at %s, since %s goes down", next.Count, next.Destination, catalog.OptBackupCount))
	}
	return losses
}
