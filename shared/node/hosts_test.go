package node

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/spec"
)

func kubeletOptions(t *testing.T, gates catalog.Switches, config string) spec.Kubelet {
	t.Helper()
	mapping, err := catalog.ParseKubeletConfig(config)
	if err != nil {
		t.Fatal(err)
	}
	return spec.Kubelet{FeatureGates: gates, Config: mapping}
}

func TestTheRestartPeriodFollowsItsGate(t *testing.T) {
	for _, c := range []struct {
		gates  catalog.Switches
		config string
		kept   bool
	}{
		{nil, "", true},
		{catalog.Switches{"AllBeta": false}, "", false},
		{catalog.Switches{"KubeletCrashLoopBackOffMax": false}, "", false},
		{nil, "featureGates: {AllBeta: false}", false},
		{catalog.Switches{"AllBeta": false}, "featureGates: {KubeletCrashLoopBackOffMax: true}", true},
	} {
		file, err := RenderKubeletConfig([]byte("crashLoopBackOff: {maxContainerRestartPeriod: 10s}"), kubeletOptions(t, c.gates, c.config), Facts{})
		if err != nil || strings.Contains(string(file.Data), "10s") != c.kept {
			t.Errorf("%+v gives %s, %v", c, file.Data, err)
		}
	}
}

func TestPreflightUsesTheKubeletsOwnThresholds(t *testing.T) {
	for _, c := range []struct {
		container            bool
		config, node, images string
	}{
		{false, "", "10%", "15%"},
		{true, "", "200Mi", "200Mi"},
		{true, "evictionHard: {nodefs.available: 1Gi}", "1Gi", "200Mi"},
		{false, "evictionHard: {nodefs.available: 1Gi}", "1Gi", ""},
		{false, "{evictionHard: {nodefs.available: 1Gi}, mergeDefaultEvictionSettings: true}", "1Gi", "15%"},
	} {
		if got := evictionThresholds(Facts{Container: c.container}, kubeletOptions(t, nil, c.config)); got["nodefs.available"] != c.node || got["imagefs.available"] != c.images {
			t.Errorf("%+v gives %v", c, got)
		}
	}
}

func TestLimitsAreRaisedAndNeverLowered(t *testing.T) {
	const instances, watches = "fs/inotify/max_user_instances", "fs/inotify/max_user_watches"
	before := map[string]string{instances: "128", watches: "999999"}
	for name, c := range map[string]struct {
		shared   bool
		option   map[string]string
		want     string
		warnings int
	}{
		"a machine":     {want: "8192"},
		"an own choice": {option: map[string]string{instances: "128"}, want: "128"},
		"a container":   {shared: true, want: "128", warnings: 1},
	} {
		k := kernel{dir: t.TempDir(), shared: c.shared}
		for path, value := range before {
			if err := host.Public(filepath.Join(k.dir, path), []byte(value)).Write(); err != nil {
				t.Fatal(err)
			}
		}
		p := &phase.Pass{Announce: func(_, _ string) {}}
		err := k.raise(p, c.option)
		got := map[string]string{}
		for path := range before {
			got[path], _ = k.read(path)
		}
		if err != nil || !maps.Equal(got, map[string]string{instances: c.want, watches: before[watches]}) || len(p.Record.Conditions) != c.warnings {
			t.Errorf("%s has %v and %v, %v", name, got, p.Record.Conditions, err)
		}
	}
}

func TestALinkedFolderIsEmptiedAndStays(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, err := range []error{os.MkdirAll("disk/lost+found", 0o700), os.WriteFile("disk/.key", nil, 0o600), os.Symlink("disk", "link"), os.Symlink("nothing", "broken")} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for dir, want := range map[string][]string{"disk": {"disk"}, "link": {"link/.key"}, "broken": nil, "absent": nil} {
		if got, err := removable(dir); err != nil || !slices.Equal(got, want) {
			t.Errorf("of %s goes %q, %v; want %q", dir, got, err, want)
		}
	}
}

func TestAFolderWithAMountInsideIsNotEmptied(t *testing.T) {
	// Every Linux machine has something mounted inside /dev.
	link := t.TempDir() + "/link"
	if err := os.Symlink("/dev", link); err != nil {
		t.Fatal(err)
	}
	if got, err := removable(link); err == nil || !strings.Contains(err.Error(), "unmount it") {
		t.Errorf("%q goes, %v", got, err)
	}
}

func TestShutdownGrace(t *testing.T) {
	for config, want := range map[string]time.Duration{
		"": 0, "shutdownGracePeriod: 30s": 30 * time.Second,
		"shutdownGracePeriodByPodPriority: [{priority: 0, shutdownGracePeriodSeconds: 5}, {priority: 9, shutdownGracePeriodSeconds: 7}]": 12 * time.Second,
	} {
		if got := shutdownGrace([]byte(config)); got != want {
			t.Errorf("%q gives %s, want %s", config, got, want)
		}
	}
}

func TestAKubeProxyThatHasOnlyStartedHasNotSynced(t *testing.T) {
	const name = "kubeproxy_sync_proxy_rules_last_"
	const started = "# TYPE " + name + "timestamp_seconds gauge\n" + name + `queued_timestamp_seconds{ip_family="IPv4"} 1.79e+09` + "\n"
	for metrics, want := range map[string]bool{
		started: false,
		started + name + `timestamp_seconds{ip_family="IPv4"} 0`:        false,
		started + name + `timestamp_seconds{ip_family="IPv6"} 1.79e+09`: false,
		started + name + `timestamp_seconds{ip_family="IPv4"} 1.79e+09`: true,
	} {
		if got := showsSync(strings.NewReader(metrics), false); got != want {
			t.Errorf("got %t for:\n%s", got, metrics)
		}
		if showsSync(strings.NewReader(metrics), true) {
			t.Errorf("one family counts for both in:\n%s", metrics)
		}
		if got := showsSync(strings.NewReader(metrics+"\n"+name+`timestamp_seconds{ip_family="IPv6"} 1.79e+09`), true); got != want {
			t.Errorf("with IPv6 got %t for:\n%s", got, metrics)
		}
	}
}
