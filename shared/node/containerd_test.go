package node

import (
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/payload"
)

func TestRenderContainerd(t *testing.T) {
	always := []string{"version = 3", "sandbox = '" + payload.PauseImage + "'", "SystemdCgroup = true", "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]"}
	for f, lines := range map[Facts][]string{
		{LowerOOMScores: true}:                  {"restrict_oom_score_adj = false", "disable_apparmor = false"},
		{LowerOOMScores: true, Container: true}: {"restrict_oom_score_adj = false", "disable_apparmor = true"},
		{}:                                      {"restrict_oom_score_adj = true", "disable_apparmor = false"},
	} {
		file, err := renderContainerd(f, catalog.NoProfile, nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range append(lines, always...) {
			if !strings.Contains(string(file.Data), line+"\n") {
				t.Errorf("%+v: %s is not in:\n%s", f, line, file.Data)
			}
		}
	}
}

func TestRenderExtraRuntimes(t *testing.T) {
	runtimes, err := catalog.ParseRuntimes(`
crun: {binary: "/opt/it's/crun", options: {IoUid: 7}}
kata: {type: io.containerd.kata.v2, binary: /opt/shim, pod_annotations: [io.katacontainers.*], privileged_without_host_devices: true}`)
	if err != nil {
		t.Fatal(err)
	}
	file, err := renderContainerd(Facts{}, catalog.NoProfile, runtimes)
	const table = "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes."
	want := table + `crun]
runtime_type = 'io.containerd.runc.v2'

` + table + `crun.options]
BinaryName = "/opt/it's/crun"
IoUid = 7
SystemdCgroup = true

` + table + `kata]
runtime_type = 'io.containerd.kata.v2'
runtime_path = '/opt/shim'
pod_annotations = ['io.katacontainers.*']
privileged_without_host_devices = true

` + table + `runc]
runtime_type = 'io.containerd.runc.v2'

` + table + `runc.options]
BinaryName = '/opt/coven/bin/runc'
SystemdCgroup = true

`
	if err != nil || !strings.Contains(string(file.Data), want) {
		t.Errorf("got %v:\n%s", err, file.Data)
	}
}
