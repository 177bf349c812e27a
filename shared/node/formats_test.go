package node

import (
	"testing"

	"coven/shared/node/apiproxy"
	"coven/shared/node/kubeadm"
	"coven/shared/node/rollout"
	"coven/shared/storage"
	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[rollout.State](t, "setup")
	formats.File[[]kubeadm.Staged](t, "kubeadm-stage")
	formats.File[uint64](t, "etcd-marker")
	formats.File[apiproxy.Config](t, "api-proxy")
	formats.File[storage.Config](t, "ceph-driver")
	formats.File[map[string]tuning](t, "sysctl-notes")
}
