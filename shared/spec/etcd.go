package spec

import (
	"math"
	"strconv"

	"coven/shared/catalog"
)

// QuotaFlag is etcd's own flag for its quota.
const QuotaFlag = "quota-backend-bytes"

// NoQuota stands for a quota that is switched off.
const NoQuota = math.MaxInt64

// EtcdQuota is the size at which the spec has etcd stop taking writes.
type EtcdQuota struct {
	// Bytes is zero if each master chooses its own.
	Bytes int64
	// ByFlag is set if etcd's extra arguments give the quota. They win over the option.
	ByFlag bool
}

// EtcdQuota returns the quota that etcd gets.
func (s Spec) EtcdQuota() EtcdQuota {
	v := s.Master().Settings()
	quota := EtcdQuota{Bytes: v.EtcdQuota}
	for _, f := range v.EtcdArgs {
		if f.Name == QuotaFlag {
			// etcd itself refuses a value that is no number, which fails the rollout.
			given, _ := strconv.ParseInt(f.Value, 0, 64)
			quota = EtcdQuota{Bytes: QuotaOfFlag(given), ByFlag: true}
		}
	}
	return quota
}

// QuotaOfFlag is the quota that a value of QuotaFlag gives etcd.
func QuotaOfFlag(value int64) int64 {
	switch {
	case value < 0:
		return NoQuota
	case value == 0:
		return catalog.EtcdOwnQuota
	}
	return value
}
