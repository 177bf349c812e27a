package node

import (
	"path/filepath"
	"slices"
	"strings"

	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/relation"
	"coven/shared/storage"
)

// maxStaleLocks and maxNamedPods keep the record small. The rest follow as these are dealt with.
const maxStaleLocks, maxNamedPods = 16, 10

// reportMounts tells the leader which Ceph users the mounts need, and which locks are in the way of new ones.
// The driver must be running with the ledger's user. podLogs are the pods' log folders, which have their names.
func reportMounts(p *phase.Pass, bag *relation.CephBag, mounts []storage.Mount, podLogs func() []string) {
	s := p.View.Storage
	bag.User, bag.OtherUsers, bag.StaleLocks = s.Node.Name, nil, nil
	var targets []string
	for _, m := range mounts {
		if m.StaleLock != "" && len(bag.StaleLocks) < maxStaleLocks {
			bag.StaleLocks = append(bag.StaleLocks, relation.StaleLock{Handle: m.Handle, Client: m.StaleLock})
		}
		if m.User == bag.User {
			continue
		}
		bag.OtherUsers = append(bag.OtherUsers, m.User)
		if m.User != storage.AnyUser || len(s.Former) > 0 {
			targets = append(targets, m.Targets...)
		}
	}
	slices.Sort(bag.OtherUsers)
	bag.OtherUsers = slices.Compact(bag.OtherUsers)
	if len(targets) > 0 {
		p.Warn("an old key to Ceph is still in use on this machine, by the volumes of %s; to be rid of it, stop those pods together, or drain the node", podsAt(targets, podLogs()))
	}
}

// podsAt names the pods whose UIDs are in the paths. A log folder is named NAMESPACE_POD_UID.
func podsAt(paths, podLogs []string) string {
	var pods []string
	for _, folder := range podLogs {
		parts := strings.Split(filepath.Base(folder), "_")
		if len(parts) == 3 && slices.ContainsFunc(paths, func(path string) bool { return strings.Contains(path, parts[2]) }) {
			pods = append(pods, parts[0]+"/"+parts[1])
		}
	}
	switch {
	case len(pods) == 0:
		return "pods that are starting or ending"
	case len(pods) > maxNamedPods:
		return strings.Join(pods[:maxNamedPods], ", ") + " and more"
	}
	return strings.Join(pods, ", ")
}

func podLogFolders() []string { return host.Glob("/var/log/pods/*") }
