package node

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/spec"
)

func sealed(options spec.Options) (spec.Spec, spec.Secrets) {
	return spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master, Options: options}}}.Seal()
}

func TestMirrorsKeepTheirOrder(t *testing.T) {
	files, err := RenderRegistries(`[{host: docker.io, url: z.test, username: u, password: p}, {host: '*', url: a.test}, {host: docker.io, url: a.test/v2/hub}]`)
	if err != nil || len(files) != 2 || files[0].Path != registriesDir+"/docker.io/hosts.toml" || files[1].Path != registriesDir+"/_default/hosts.toml" {
		t.Fatalf("got %+v, %v", files, err)
	}
	var read struct{ Host map[string]registryHost }
	text := string(files[0].Data)
	if err := toml.Unmarshal(files[0].Data, &read); err != nil || strings.Index(text, "z.test") > strings.Index(text, "a.test") {
		t.Fatalf("%v in:\n%s", err, text)
	}
	first, second := read.Host["https://z.test"], read.Host["https://a.test/v2/hub"]
	if first.Header.Authorization != "Basic dTpw" || first.OverridePath || second.Header.Authorization != "" || !second.OverridePath || files[0].Mode != 0o600 {
		t.Errorf("got %s", text)
	}
}

func TestOnlyAProxyGivesContainerdAnEnvironment(t *testing.T) {
	render := func(options spec.Options) (string, []host.File) {
		s, secrets := sealed(options)
		service, files, err := RenderRuntime(s, "master", secrets, Facts{}, netip.MustParseAddr("192.0.2.1"))
		if err != nil {
			t.Fatal(err)
		}
		return string(service.File().Data), files
	}
	plain, _ := render(nil)
	if unit, files := render(spec.Options{catalog.OptNoProxy: "a.test", catalog.OptRegistries: "[{url: r.test}]"}); unit != plain || len(files) != 1 {
		t.Errorf("got %+v and\n%s", files, unit)
	}
	unit, files := render(spec.Options{catalog.OptNoProxy: "a.test", catalog.OptHTTPProxy: "u:pa$s@proxy.test:1"})
	const want = `HTTP_PROXY="http://u:pa\$s@proxy.test:1"` + "\n" +
		`NO_PROXY="localhost,127.0.0.0/8,192.0.2.1,10.1.0.0/16,10.152.183.0/24,.svc,.cluster.local,a.test"` + "\n"
	if len(files) != 2 || string(files[1].Data) != want || files[1].Mode != 0o600 || strings.Contains(unit, "proxy.test") {
		t.Errorf("got %+v and\n%s", files, unit)
	}
}

func TestWhichKubeletChangesNeedADrain(t *testing.T) {
	const static = "cpuManagerPolicy: static, "
	config := func(fields string) []byte {
		s, _ := sealed(spec.Options{catalog.OptKubeletConfig: "{" + fields + "}"})
		file, err := RenderKubeletConfig([]byte("kind: KubeletConfiguration"), s.Kubelet("master"), Facts{})
		if err != nil {
			t.Fatal(err)
		}
		return file.Data
	}
	for _, c := range []struct {
		was                []byte
		policy, now, drain string
		stale              []string
	}{
		{config(""), "none", "maxPods: 9, cpuManagerPolicy: none, kubeReserved: {cpu: '1'}", "", nil},
		{config(""), "none", static, "cpuManagerPolicy", []string{cpuCheckpoint}},
		{config(static), "static", "", "cpuManagerPolicy", []string{cpuCheckpoint}},
		{config(static), "static", static + "kubeReserved: {cpu: '1'}", "reserved CPUs", []string{cpuCheckpoint}},
		{config(static), "static", static + "kubeReserved: {memory: 1Gi}", "", nil},
		{config(""), "none", "memoryManagerPolicy: Static", "memoryManagerPolicy", []string{memoryCheckpoint}},
		{config(""), "none", "topologyManagerPolicy: restricted", "topologyManagerPolicy", nil},
		// The old kubelet wrote its checkpoint again before it stopped.
		{config(static), "none", static, "", []string{cpuCheckpoint}},
		{[]byte("damaged: true"), "static", static, "", nil},
		{nil, "static", static, "", nil},
	} {
		disk := kubeletFiles{config: c.was, cpuCheckpoint: []byte(`{"policyName":"` + c.policy + `"}`), memoryCheckpoint: []byte(`{"policyName":"None"}`)}
		plan, err := planKubeletConfig(config(c.now), spec.Kubelet{}, Facts{}, disk)
		drain, stale := plan.drain, plan.stale
		if err != nil || (drain == "") != (c.drain == "") || !strings.Contains(drain, c.drain) || !slices.Equal(stale, c.stale) {
			t.Errorf("%q to %q: got %q, %q, %v", c.was, c.now, drain, stale, err)
		}
	}
}

func TestSysctlsAreSetAndPutBack(t *testing.T) {
	const local, global, leak = "net/core/somaxconn", "vm/swappiness", "net/netfilter/nf_conntrack_max"
	k := kernel{dir: t.TempDir(), notes: filepath.Join(t.TempDir(), "notes"), shared: true}
	for _, name := range []string{local, global, leak} {
		if err := host.Public(filepath.Join(k.dir, name), []byte("1\n")).Write(); err != nil {
			t.Fatal(err)
		}
	}
	step := func(dryRun bool, want map[string]string, changes int, values string, warnings ...string) {
		t.Helper()
		p := &phase.Pass{DryRun: dryRun, Announce: func(_, _ string) {}}
		err := k.tune(p, want)
		var got string
		for _, name := range []string{local, global, leak} {
			value, _ := k.read(name)
			got += value
		}
		if err != nil || got != values || len(p.Effects.Files) != changes || !slices.EqualFunc(p.Record.Conditions, warnings, func(c health.Condition, w string) bool { return strings.Contains(c.Cause, w) }) {
			t.Fatalf("%q: the values are %s, after %q, with %q and %v", want, got, p.Effects.Files, p.Record.Conditions, err)
		}
	}
	all := map[string]string{local: "2", global: "2", leak: "2", "net/absent": "2"}
	warnings := []string{"net.netfilter.nf_conntrack_max, vm.swappiness", "no net.absent"}
	step(true, all, 1, "111", warnings...)
	if _, err := os.Stat(k.notes); err == nil {
		t.Error("a dry run takes notes")
	}
	step(false, all, 1, "211", warnings...)
	step(false, all, 0, "211", warnings...)
	k.shared = false
	step(false, map[string]string{local: "3", global: "3"}, 2, "331")
	step(true, nil, 2, "331")
	step(false, nil, 2, "111")
	step(false, nil, 0, "111")
}
