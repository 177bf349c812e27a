package preflight

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"coven/shared/host"
)

// Machine is the folder under which to look for a machine's files. It is "" for this machine.
type Machine string

func (m Machine) has(path string) bool { return host.Exists(string(m) + path) }

func (m Machine) read(path string) string { return string(host.Content(string(m) + path)) }

// AppArmor checks that the runtime can load a profile for pods, if the kernel has AppArmor on.
// Without the parser, containerd runs pods unconfined and says nothing.
func (m Machine) AppArmor() Check {
	return Check{Name: "apparmor", Package: "apparmor", Run: func(context.Context) error {
		if strings.HasPrefix(m.read("/sys/module/apparmor/parameters/enabled"), "Y") && !m.has("/sbin/apparmor_parser") {
			return errors.New("AppArmor is on and /sbin/apparmor_parser is missing, so pods would be unconfined; " +
				"run apt-get install apparmor, and then restart the container runtime if it runs")
		}
		return nil
	}}
}

// SELinux checks that the runtime can label pods, if the kernel has SELinux on.
func (m Machine) SELinux() Check {
	return Check{Name: "selinux", Run: func(context.Context) error {
		if !m.has(selinuxFS + "/enforce") {
			return nil
		}
		return m.lacksForSELinux()
	}}
}

// LabelsPods reports whether SELinux is on, and has all that the runtime needs.
func (m Machine) LabelsPods() bool { return m.has(selinuxFS+"/enforce") && m.lacksForSELinux() == nil }

const selinuxFS = "/sys/fs/selinux"

func (m Machine) lacksForSELinux() error {
	var errs []error
	// The runtime takes the label of pods from this file.
	contexts := "/etc/selinux/" + setting(m.read("/etc/selinux/config"), "SELINUXTYPE") + "/contexts/lxc_contexts"
	if label := setting(m.read(contexts), "process"); label == "" || !m.knowsLabel(label) {
		errs = append(errs, fmt.Errorf("SELinux is on and its policy lacks the label that %s gives to containers, so pods would be unconfined; "+
			"install container-selinux, or another policy for containers", contexts))
	}
	for _, p := range [][2]string{{"matchpathcon", "libselinux-utils, or on Debian selinux-utils"}, {"restorecon", "policycoreutils"}} {
		if !m.has("/usr/sbin/"+p[0]) && !m.has("/sbin/"+p[0]) {
			errs = append(errs, fmt.Errorf("SELinux is on and %s is missing, which labels the runtime's files; install %s", p[0], p[1]))
		}
	}
	return errors.Join(errs...)
}

// knowsLabel asks the kernel whether the loaded policy has a label. The write changes nothing.
func (m Machine) knowsLabel(label string) bool {
	f, err := os.OpenFile(string(m)+selinuxFS+"/context", os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	_, err = f.WriteString(label)
	return errors.Join(err, f.Close()) == nil
}

// setting finds a value in lines of NAME = "VALUE".
func setting(text, name string) string {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == name {
			return strings.Trim(strings.TrimSpace(value), `"`)
		}
	}
	return ""
}
