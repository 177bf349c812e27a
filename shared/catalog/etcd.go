package catalog

import (
	"fmt"
	"strconv"

	"github.com/dustin/go-humanize"
)

// OptEtcdQuota is the option that limits the size of etcd's database.
const OptEtcdQuota = "etcd-quota"

// The actions that look after etcd.
const (
	ActEtcdStatus = "etcd-status"
	ActDefragment = "defragment"
)

const (
	// EtcdOwnQuota is the quota of an etcd that is given none.
	EtcdOwnQuota = 2 << 30
	// MaxEtcdQuota is the largest quota that etcd's makers advise.
	MaxEtcdQuota = 8 << 30
	minEtcdQuota = 64 << 20

	autoQuota = "auto"
)

var etcdOptions = []Option{{
	Name: OptEtcdQuota,
	Description: "Size at which etcd stops taking writes: from 64MiB to 8GiB, or auto for 2, 4 or 8 GiB by each master's memory and disk. " +
		"A change restarts etcd on one master at a time.",
	Default: autoQuota,
	Before:  new("2GiB"),
	parse:   into(ParseEtcdQuota, func(s *Settings, v int64) { s.EtcdQuota = v }),
}}

var etcdActions = []Action{
	{Name: ActDefragment, Description: "Shrink this master's etcd database to the data that it holds. Its etcd answers no calls meanwhile."},
	{Name: ActEtcdStatus, Description: "Show each etcd member's role, size, quota and alarms. It needs no quorum."},
}

// ParseEtcdQuota returns the quota in bytes, or zero if each master is to choose its own.
func ParseEtcdQuota(value string) (int64, error) {
	if value == autoQuota {
		return 0, nil
	}
	bytes, err := humanize.ParseBytes(value)
	if err != nil || bytes < minEtcdQuota || bytes > MaxEtcdQuota {
		return 0, fmt.Errorf("%q is not a quota; give %s, or a size from 64MiB to 8GiB", value, autoQuota)
	}
	return int64(bytes), nil
}

// quotaFitsKubernetes is false for a value of etcd's quota flag that is too small for an API server to start.
func quotaFitsKubernetes(flag string) bool {
	// etcd itself refuses what is no number, and reads the values below 1 as its default and as no quota.
	bytes, _ := strconv.ParseInt(flag, 0, 64)
	return bytes < 1 || bytes >= 8<<20
}
