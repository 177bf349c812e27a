package spec

import (
	"testing"

	"coven/shared/catalog"
)

func TestEtcdsOwnFlagWinsOverTheQuotaOption(t *testing.T) {
	for _, c := range []struct {
		options Options
		want    EtcdQuota
	}{
		// A spec from before the option ran with etcd's own quota.
		{nil, EtcdQuota{Bytes: catalog.EtcdOwnQuota}},
		{Options{catalog.OptEtcdQuota: "auto"}, EtcdQuota{}},
		{Options{catalog.OptEtcdQuota: "6Gi"}, EtcdQuota{Bytes: 6 << 30}},
		{Options{catalog.OptEtcdQuota: "auto", catalog.OptEtcdArgs: "quota-backend-bytes=8"}, EtcdQuota{8, true}},
		{Options{catalog.OptEtcdArgs: "--quota-backend-bytes=0"}, EtcdQuota{catalog.EtcdOwnQuota, true}},
		{Options{catalog.OptEtcdArgs: "quota-backend-bytes=-1"}, EtcdQuota{NoQuota, true}},
	} {
		s := Spec{Applications: map[string]Application{"master": {Role: catalog.Master, Options: c.options}}}
		if got := s.EtcdQuota(); got != c.want {
			t.Errorf("%v: got %+v, want %+v", c.options, got, c.want)
		}
	}
	for _, bad := range []string{"", "8", "9GiB", "-1", "big"} {
		if _, err := catalog.ParseEtcdQuota(bad); err == nil {
			t.Errorf("%q was taken for a quota", bad)
		}
	}
}
