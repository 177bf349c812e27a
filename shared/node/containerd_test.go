package node

import (
	"strings"
	"testing"

	"coven/shared/payload"
)

func TestRenderContainerd(t *testing.T) {
	always := []string{"version = 3", "sandbox = '" + payload.PauseImage + "'", "SystemdCgroup = true", "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]"}
	for f, lines := range map[Facts][]string{
		{LowerOOMScores: true}:                  {"restrict_oom_score_adj = false", "disable_apparmor = false"},
		{LowerOOMScores: true, Container: true}: {"restrict_oom_score_adj = false", "disable_apparmor = true"},
		{}:                                      {"restrict_oom_score_adj = true", "disable_apparmor = false"},
	} {
		file, err := renderContainerd(f)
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
