package upkeep

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node/kubeadm"
	"coven/shared/spec"
)

// quotaFile lies with the member's data, and so goes when that is replaced.
const quotaFile = kubeadm.EtcdDataDir + "/member/coven-quota.json"

// storedQuota is what a master has decided about its member's quota.
type storedQuota struct {
	// Auto is chosen once, so that a machine that is resized neither restarts etcd nor fills it.
	Auto int64 `json:"auto,omitempty"`
	// While the spec asks for Asked, etcd runs with Extended: a full database had left no reserve.
	Asked    int64 `json:"asked,omitempty"`
	Extended int64 `json:"extended,omitempty"`
}

// machine is what the automatic quota depends on, in bytes.
type machine struct{ memory, disk, database int64 }

// autoQuota doubles etcd's own quota for as long as the machine can carry that, or its data needs it.
func autoQuota(m machine) int64 {
	quota := int64(catalog.EtcdOwnQuota)
	for ; quota < catalog.MaxEtcdQuota; quota *= 2 {
		next := 2 * quota
		// The database may take about half of the memory; a machine reports a little less than it was sold with.
		// The disk also holds the snapshots, and a copy while etcd is defragmented.
		carries := m.memory >= 2*next*9/10 && m.disk >= 8*next
		if !carries && etcd.Fits(m.database, quota) {
			break
		}
	}
	return quota
}

func measure() (machine, error) {
	dir := kubeadm.EtcdDataDir
	if !host.Exists(dir) {
		dir = filepath.Dir(dir)
	}
	var system unix.Sysinfo_t
	var disk unix.Statfs_t
	if err := cmp.Or(unix.Sysinfo(&system), unix.Statfs(dir, &disk)); err != nil {
		return machine{}, fmt.Errorf("cannot measure the memory, and the disk of %s: %w", dir, err)
	}
	return machine{int64(system.Totalram) * int64(system.Unit), int64(disk.Blocks) * disk.Bsize, etcd.DatabaseBytes()}, nil
}

// quotaOf returns the quota that a spec asks of this master, and what the master should have stored.
func quotaOf(s spec.Spec) (asked int64, stored storedQuota, err error) {
	if stored, err = host.LoadCache[storedQuota](quotaFile); err != nil {
		return 0, stored, err
	}
	if asked = s.EtcdQuota().Bytes; asked != 0 {
		stored.Auto = 0
		return asked, stored, nil
	}
	if stored.Auto == 0 {
		m, err := measure()
		if err != nil {
			return 0, stored, err
		}
		stored.Auto = autoQuota(m)
	}
	return stored.Auto, stored, nil
}

// Quota is the size at which a spec has this master's etcd count as full.
func Quota(s spec.Spec) (int64, error) {
	asked, _, err := quotaOf(s)
	return asked, err
}

// QuotaFlag is the value that etcd's flag must get for the pass's spec. It is zero
// if the flag is to stay as the spec has it: absent, or as the operator wrote it.
func QuotaFlag(p *phase.Pass) (int64, error) {
	asked, stored, err := quotaOf(p.Spec)
	// A trial that goes back must find the choice that was made before it.
	if err == nil && etcd.HasData() && !p.DryRun && !p.Trial && (stored != storedQuota{} || host.Exists(quotaFile)) {
		err = host.Save(quotaFile, stored)
	}
	switch {
	case err != nil:
		return 0, err
	case stored.Asked == asked:
		return stored.Extended, nil
	case p.Spec.EtcdQuota().ByFlag || asked == catalog.EtcdOwnQuota:
		return 0, nil
	}
	return asked, nil
}

// extendQuota has the next pass restart etcd with a larger quota than the spec's.
func extendQuota(s spec.Spec, to int64) error {
	asked, stored, err := quotaOf(s)
	if err != nil {
		return err
	}
	stored.Asked, stored.Extended = asked, to
	return host.Save(quotaFile, stored)
}

// QuotaRefusal says why a ledger's new quota cannot be used, or "" if it can.
func (m Member) QuotaRefusal(ctx context.Context, old, next ledger.Ledger) (string, error) {
	option := func(l ledger.Ledger) string {
		return l.Spec.Master().Complete().Options[catalog.OptEtcdQuota]
	}
	asked := next.Spec.EtcdQuota()
	if ignored := next.Spec.Master().Settings().EtcdQuota; asked.ByFlag && option(next) != option(old) && ignored != 0 && asked == old.Spec.EtcdQuota() {
		return fmt.Sprintf("%s would have no effect, since %s sets %s; take that flag out in the same command", catalog.OptEtcdQuota, catalog.OptEtcdArgs, spec.QuotaFlag), nil
	}
	// The way back to what the masters last ran is always open.
	if asked == old.Spec.EtcdQuota() || asked == old.Rollout.Addons.Spec().EtcdQuota() {
		return "", nil
	}
	quota, err := Quota(next.Spec)
	if err != nil {
		return "", err
	}
	_, own, err := m.connect()
	if err != nil {
		return "", err
	}
	s, err := own.Status(ctx)
	if err != nil || etcd.Fits(s.InUse+reserve, quota) {
		return "", err
	}
	return fmt.Sprintf("a quota of %s leaves etcd no room, since it holds %s; give it at least %s, or delete objects first",
		etcd.Size(quota), etcd.Size(s.InUse), etcd.Size(roomyQuota(s.InUse))), nil
}

// roomyQuota is the smallest power of two that leaves a database of that size well below the warning.
func roomyQuota(size int64) int64 {
	quota := int64(64 << 20)
	for quota < size+size/2 {
		quota *= 2
	}
	return quota
}

// raiseCommand is the command that gives a database of that size a larger quota.
func raiseCommand(l ledger.Ledger, size int64) string {
	quota := roomyQuota(size)
	setting := fmt.Sprintf("%s=%dMiB", catalog.OptEtcdQuota, quota>>20)
	if l.Spec.EtcdQuota().ByFlag || quota > catalog.MaxEtcdQuota {
		return fmt.Sprintf("set %s=%d in %s with: %s", spec.QuotaFlag, quota, catalog.OptEtcdArgs, l.Command("config "+l.Spec.MasterApp()))
	}
	return "raise the quota with: " + l.Command("config "+l.Spec.MasterApp()+" "+setting)
}
