package catalog_test

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/catalog"
)

func TestParseRuntimes(t *testing.T) {
	for text, want := range map[string]string{
		"{crun: {binary: /opt/my runtimes/crun, options: {NoPivotRoot: true}}}":   "crun needs /opt/my runtimes/crun",
		"{gvisor: {type: io.containerd.runsc.v1, options: {ConfigPath: /etc/a}}}": "gvisor needs containerd-shim-runsc-v1",
		"{kata: {type: io.containerd.kata.v2, binary: /opt/kata/shim}}":           "kata needs /opt/kata/shim",
		"{crun: /usr/bin/crun}":                   "is not a mapping",
		"{crun: {}}":                              "it has no binary",
		"{crun: {binary: crun}}":                  "not an absolute path",
		"{crun: {path: /usr/bin/crun}}":           `unknown field "path"`,
		"{runc: {binary: /usr/bin/runc}}":         "Coven's own runtime",
		"{Kata_1: {type: io.containerd.kata.v2}}": "the name is not valid",
		"{gvisor: {type: runsc}}":                 "not a type of containerd's",
		"{gvisor: {type: io.containerd.runsc.v1, options: {runsc_config: {a: b}}}}": "put nested settings",
		"{crun: {binary: /a, options: {SystemdCgroups: true}}}":                     `unknown field "SystemdCgroups"`,
		"{crun: {binary: /a, options: {BinaryName: /b}}}":                           "give that as binary",
	} {
		runtimes, err := catalog.ParseRuntimes(text)
		got := fmt.Sprint(err)
		for name, r := range runtimes {
			got = name + " needs " + r.Program()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}
