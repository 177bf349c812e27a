package node

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"coven/shared/catalog"
)

func TestKubeletProfilesAndTheOptionsThatWinOverThem(t *testing.T) {
	const byDefault = catalog.DefaultProfile
	for _, c := range []struct {
		profile                   catalog.Profile
		config, flags, has, lacks string
	}{
		{catalog.NoProfile, "", "", "kind: K", "podPidsLimit"},
		{byDefault, "", "", "systemReserved:\n  cpu: 100m\n  memory: 512Mi", "seccompDefault"},
		{catalog.CISProfile, "", "", "seccompDefault: true", "enableProfilingHandler: true"},
		{byDefault, "podPidsLimit: -1", "", "podPidsLimit: -1", "8192"},
		{byDefault, "kubeReserved: {cpu: '1'}", "", "kubeReserved", "systemReserved"},
		{byDefault, "reservedMemory: [{numaNode: 0}]", "", "reservedMemory", "systemReserved"},
		{byDefault, "", "kube-reserved=cpu=1", "podPidsLimit", "systemReserved"},
		{byDefault, "shutdownGracePeriod: 5s", "", "shutdownGracePeriod: 5s", "CriticalPods"},
		{byDefault, "shutdownGracePeriodCriticalPods: 5s", "", "shutdownGracePeriod: 30s", "10s"},
		{byDefault, "shutdownGracePeriodByPodPriority: [{priority: 0}]", "", "ByPodPriority", "30s"},
		{byDefault, "featureGates: {AllBeta: false}", "", "podPidsLimit", "shutdown"},
		{byDefault, "", "feature-gates=GracefulNodeShutdown=false", "podPidsLimit", "shutdown"},
		{byDefault, "tlsMinVersion: VersionTLS12", "", "tlsCipherSuites", "CBC"},
		{byDefault, "tlsMinVersion: VersionTLS13", "", "VersionTLS13", "tlsCipherSuites"},
		{byDefault, "", "tls-min-version=VersionTLS11", "podPidsLimit", "tlsCipherSuites"},
	} {
		o := kubeletOptions(t, nil, c.config)
		o.Profile = c.profile
		o.Flags, _ = catalog.ParseFlags(c.flags)
		file, err := RenderKubeletConfig([]byte("kind: K"), o, Facts{Size: Size{Cores: 2, MemoryMiB: 3900}})
		if text := string(file.Data); err != nil || !strings.Contains(text, c.has) || strings.Contains(text, c.lacks) {
			t.Errorf("%+v gives %s, %v", c, text, err)
		}
	}
}

func TestTheReservationGrowsWithTheMachine(t *testing.T) {
	for size, want := range map[Size]string{
		{Cores: 1, MemoryMiB: 960}:                     "80m 320Mi",
		{Cores: 2, MemoryMiB: 3850}:                    "100m 512Mi",
		{Cores: 2, MemoryMiB: 3931}:                    "100m 512Mi",
		{Cores: 16, MemoryMiB: 65000}:                  "380m 2048Mi",
		{Cores: 128, MemoryMiB: 256 << 10}:             "1000m 5120Mi",
		{Cores: 2, MemoryMiB: 8000, LimitMiB: 2 << 10}: "100m 6336Mi",
	} {
		if r := size.reserved(); r.CPU+" "+r.Memory != want {
			t.Errorf("%+v reserves %+v, want %s", size, r, want)
		}
	}
}

func TestOnlyANodeThatWouldBeTooFullIsDrained(t *testing.T) {
	cpu := func(amount string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
	}
	pod := func(request string, phase corev1.PodPhase) corev1.Pod {
		containers := []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: cpu(request)}}}
		return corev1.Pod{Spec: corev1.PodSpec{Containers: containers}, Status: corev1.PodStatus{Phase: phase}}
	}
	pods := []corev1.Pod{pod("1", corev1.PodRunning), pod("900m", corev1.PodPending), pod("2", corev1.PodSucceeded)}
	for _, c := range [][3]string{
		{"", "systemReserved: {cpu: 100m}", ""},
		{"", "systemReserved: {cpu: 101m}", "its pods request 1900m of cpu, and the new reservation leaves 1899m"},
		{"kubeReserved: {cpu: 500m}", "systemReserved: {cpu: 600m}", ""},
		{"systemReserved: {cpu: 1}", "", ""},
	} {
		if got := overbooked(cpu("2"), moreReserved([]byte(c[0]), []byte(c[1])), pods); got != c[2] {
			t.Errorf("from %q to %q: got %q, want %q", c[0], c[1], got, c[2])
		}
	}
}

func TestOnlyAProfileHasContainerdLabelPods(t *testing.T) {
	for profile, want := range map[catalog.Profile]bool{catalog.NoProfile: false, catalog.DefaultProfile: true} {
		file, err := renderContainerd(Facts{SELinux: true}, profile, nil)
		if err != nil || strings.Contains(string(file.Data), "enable_selinux = true") != want {
			t.Errorf("%s gives %s, %v", profile, file.Data, err)
		}
	}
}
