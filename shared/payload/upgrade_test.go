package payload

import (
	"strings"
	"testing"
)

func TestCheckUpgrade(t *testing.T) {
	with := func(kubernetes, etcd string) Manifest {
		return Manifest{Arch: "amd64", Kubernetes: kubernetes, Etcd: etcd}
	}
	running := with("v1.36.3", "v3.6.17")
	for name, c := range map[string]struct {
		from, to Manifest
		want     string
	}{
		"equal":                 {running, running, ""},
		"patch":                 {running, with("v1.36.10", "v3.6.18"), ""},
		"one minor of each":     {running, with("v1.37.0", "v3.7.0"), ""},
		"etcd alone":            {running, with("v1.36.3", "v3.7.4"), ""},
		"minors are numbers":    {with("v1.9.0", "v3.9.0"), with("v1.10.0", "v3.10.0"), ""},
		"to a pre-release":      {running, with("v1.37.0-rc.1", "v3.7.0-beta.0"), ""},
		"out of a pre-release":  {with("v1.36.3-rc.1", "v3.6.17"), running, ""},
		"builds have no order":  {with("v1.36.3+b", "v3.6.17+b"), with("v1.36.3+a", "v3.6.17"), ""},
		"architecture":          {running, Manifest{Arch: "arm64", Kubernetes: "v1.36.3", Etcd: "v3.6.17"}, "build the payload on an amd64 host"},
		"minor downgrade":       {running, with("v1.35.9", "v3.6.17"), "cannot downgrade Kubernetes from v1.36.3 to v1.35.9; use a payload with Kubernetes v1.36.3 or newer"},
		"patch downgrade":       {running, with("v1.36.2", "v3.6.17"), "restore a backup that was made on v1.36.2"},
		"back to a pre-release": {running, with("v1.36.3-rc.1", "v3.6.17"), "cannot downgrade Kubernetes"},
		"etcd minor downgrade":  {running, with("v1.37.2", "v3.5.21"), "cannot downgrade etcd"},
		"etcd patch downgrade":  {running, with("v1.37.2", "v3.6.9"), "use a payload with etcd v3.6.17 or newer"},
		"jump":                  {with("v1.35.0", "v3.6.17"), with("v1.37.2", "v3.7.4"), "upgrade to 1.36 first, then 1.37"},
		"jump to a pre-release": {running, with("v1.38.0-alpha.1+x", "v3.6.17"), "upgrade to 1.37 first, then 1.38"},
		"long jump":             {running, with("v1.40.0", "v3.6.17"), "upgrade to 1.37 first, then 1.38, and so on to 1.40"},
		"etcd jump":             {running, with("v1.37.2", "v3.8.0"), "etcd from v3.6.17 to v3.8.0: it moves one minor version at a time; upgrade to 3.7 first, then 3.8"},
		"major":                 {running, with("v2.36.3", "v3.6.17"), "major versions"},
		"no version":            {running, with("latest", "v3.6.17"), `the payload's version "latest"`},
		"no running version":    {with("v1.36.3", ""), running, `the cluster's version ""`},
	} {
		err := CheckUpgrade(c.from, c.to)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: the error is %v, want %q", name, err, c.want)
		}
	}
}

func TestSameMinor(t *testing.T) {
	for _, c := range []struct {
		a, b string
		want bool
	}{
		{"v1.37.2", "v1.37.0-rc.1+x", true},
		{"v3.6.17", "3.6.0", true},
		{"v1.37.2", "1.37", true},
		{"v1.37.2", "v1.36.2", false},
		{"v1.3.0", "v1.37.0", false},
		{"v1.37.2", "v2.37.2", false},
		{"v1.37.2", "v1.37.x", false},
		{"", "", false},
	} {
		if got := SameMinor(c.a, c.b); got != c.want {
			t.Errorf("SameMinor(%q, %q) is %v", c.a, c.b, got)
		}
	}
}
