//go:build cluster

package security

import (
	"testing"

	"coven/shared/payload"
	"coven/shared/payload/build"
	h "coven/test/harness"
)

// upstreamFocus has tests whose pods are privileged, or use the host's network or a host path, which the level baseline forbids.
const upstreamFocus = `should run the container as unprivileged when false|should run the container as privileged when true|should test kubelet managed /etc/hosts file|HostPath should give a volume the correct mode`

func TestAFullClusterUnderCIS(t *testing.T) {
	h.Built(t, build.Variant{With: []string{payload.Suite, payload.StandIns}})
	m := h.Deploy(t, h.Bundle("ha"), "--overlay", h.Bundle("ceph"), "--overlay", h.File(t, "cis.yaml", "applications: {master: {options: {profile: cis}}}"))
	r := failsOnly(t, m)
	r.shows(t, "master/0, master/1, master/2: the dry run of a privileged pod was refused", "master/0, master/1, master/2, worker/0, worker/1: the kubelet has seccompDefault: true")
	h.Equal(t, "skipped checks and advice", r.Skipped+" "+r.Advice, "0 0")
	t.Run("the built-in checks pass", func(t *testing.T) {
		h.Contains(t, m.Run(t, "run", "e2e/0", "test"), `skipped: "0"`)
	})
	t.Run("upstream's tests pass", func(t *testing.T) {
		h.Contains(t, m.Run(t, "run", "e2e/0", "test", "images=stand-in", "focus="+upstreamFocus), `passed: "4"`)
	})
}
