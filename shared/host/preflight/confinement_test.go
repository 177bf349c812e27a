package preflight

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"coven/shared/host"
)

func TestConfinementNamesWhatIsMissing(t *testing.T) {
	const enabled, contexts = "/sys/module/apparmor/parameters/enabled", "/etc/selinux/targeted/contexts/lxc_contexts"
	selinux := func(without string) map[string]string {
		files := map[string]string{
			selinuxFS + "/enforce": "1", selinuxFS + "/context": "", "/etc/selinux/config": "# SELINUXTYPE=mls\nSELINUXTYPE=targeted\n",
			contexts: `process = "system_u:system_r:container_t:s0"`, "/usr/sbin/matchpathcon": "", "/sbin/restorecon": "",
		}
		maps.DeleteFunc(files, func(path, _ string) bool { return path == without })
		return files
	}
	for _, c := range []struct {
		files  map[string]string
		fault  string
		labels bool
	}{
		{nil, "<nil>", false},
		{map[string]string{enabled: "N\n"}, "<nil>", false},
		{map[string]string{enabled: "Y\n"}, "apt-get install apparmor", false},
		{map[string]string{enabled: "Y\n", "/sbin/apparmor_parser": ""}, "<nil>", false},
		{selinux(""), "<nil>", true},
		{selinux(contexts), "install container-selinux", false},
		{selinux(selinuxFS + "/context"), "install container-selinux", false},
		{selinux("/sbin/restorecon"), "install policycoreutils", false},
	} {
		m := Machine(t.TempDir())
		for path, text := range c.files {
			if err := host.Public(string(m)+path, []byte(text)).Write(); err != nil {
				t.Fatal(err)
			}
		}
		err := errors.Join(m.AppArmor().Run(t.Context()), m.SELinux().Run(t.Context()))
		if !strings.Contains(fmt.Sprint(err), c.fault) || m.LabelsPods() != c.labels {
			t.Errorf("%v: got %v and labels %t, want %s and %t", c.files, err, m.LabelsPods(), c.fault, c.labels)
		}
	}
}
