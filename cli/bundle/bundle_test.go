package bundle

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"coven/shared/catalog"
	"coven/shared/text"
)

// core has the master on line 2, the worker on 3, e2e on 4 and relations on 6 and 7.
const core = `applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 2}
  e2e: {charm: coven-e2e, num_units: 1}
relations:
  - [master:kube-control, worker:kube-control]
  - [master:kube-control, e2e:kube-control]
`

const coreMachines = "master worker worker e2e"

func edit(old, replacement string) string { return strings.Replace(core, old, replacement, 1) }

// set is an overlay whose applications start on line 2.
func set(apps ...string) string { return "applications:\n  " + strings.Join(apps, "\n  ") + "\n" }

func write(t testing.TB, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

// read reads the texts as b.yaml and the overlays o1.yaml, o2.yaml and so on.
func read(t *testing.T, texts ...string) (*Bundle, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	paths := []string{"b.yaml"}
	for i, text := range texts {
		if i > 0 {
			paths = append(paths, fmt.Sprintf("o%d.yaml", i))
		}
		write(t, paths[i], text)
	}
	return Read(paths[0], paths[1:]...)
}

func mustRead(t *testing.T, texts ...string) *Bundle {
	t.Helper()
	b, err := read(t, texts...)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func layout(b *Bundle) string {
	return strings.Join(names(b.Machines, func(m Machine) string { return strings.Join(m.Units, "+") }), " ")
}

// checkLines compares lines with patterns of the form "FILE:LINE: PART OF THE TEXT".
func checkLines(t *testing.T, got, want []string) {
	t.Helper()
	ok := len(got) == len(want)
	for i := 0; ok && i < len(want); i++ {
		at, part, _ := strings.Cut(want[i], " ")
		ok = strings.HasPrefix(got[i], at+" ") && strings.Contains(got[i], part)
	}
	if !ok {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

const (
	byteOrderMark = "\ufeff"
	maxFileBytes  = text.MaxBytes
)

func inUTF16(order binary.AppendByteOrder, text string) string {
	var raw []byte
	for _, u := range utf16.Encode([]rune(text)) {
		raw = order.AppendUint16(raw, u)
	}
	return string(raw)
}

// A list of ranges may only grow, so this is what lets a running cluster take the overlay.
func TestTheDualStackOverlayExtendsTheDefaultRanges(t *testing.T) {
	plain, err := Read("../../charms/bundles/core.yaml")
	if err != nil {
		t.Fatal(err)
	}
	dual, err := Read("../../charms/bundles/core.yaml", "../../charms/bundles/dual-stack.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if err := dual.Spec.CheckChange(plain.Spec); err != nil || !dual.Spec.Cluster().DualStack() || len(dual.Warnings) > 0 {
		t.Errorf("got %+v, the warnings %q and %v", dual.Spec.Cluster(), dual.Warnings, err)
	}
}

func TestShippedBundles(t *testing.T) {
	for name, want := range map[string]string{
		"core":   coreMachines,
		"ha":     "master master master worker worker e2e",
		"single": "master+e2e",
	} {
		b, err := Read("../../charms/bundles/" + name + ".yaml")
		if err != nil {
			t.Fatal(err)
		}
		if layout(b) != want || len(b.Warnings) > 0 {
			t.Errorf("%s: machines %q, warnings %q", name, layout(b), b.Warnings)
		}
		if tainted := len(b.Spec.Pool("master").Taints) > 0; tainted == (name == "single") {
			t.Errorf("%s: master tainted: %v", name, tainted)
		}
	}
}

func TestSpellingsChangeNothing(t *testing.T) {
	want := mustRead(t, core)
	if got := fmt.Sprint(want.Spec.Relations); got != "[master:kube-control e2e:kube-control master:kube-control worker:kube-control]" {
		t.Errorf("relations %s", got)
	}
	for name, text := range map[string]string{
		"BOM":             byteOrderMark + core,
		"CRLF":            strings.ReplaceAll(core, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(core, "\n", "\r"),
		"UTF-16LE":        inUTF16(binary.LittleEndian, byteOrderMark+core),
		"UTF-16BE":        inUTF16(binary.BigEndian, byteOrderMark+core),
		"directive":       "%YAML 1.2\n---\n" + core + "...\n",
		"empty documents": "---\n# none\n---\n" + core + "---\n",
		"joined files":    edit("2", "7") + "---\n" + set("worker: {num_units: 2}"),
		"comments":        "# a: b\n" + strings.ReplaceAll(core, "\n", " # c: [d\n"),
		"quoted number":   edit("2", `"2"`),
		"float":           edit("2", "2.0"),
		"scale":           edit("num_units: 2", "scale: 2"),
		"ch":              edit("coven-worker", "ch:coven-worker"),
		"ch with series":  edit("coven-worker", "ch:amd64/noble/coven-worker"),
		"folder":          edit("coven-worker", "../my charms/coven-worker/"),
		"packed":          edit("coven-worker", "/srv/coven-worker_ubuntu@24.04-amd64.charm"),
		"inferred":        edit("[master:kube-control, worker:kube-control]", "[worker, master]"),
		"half inferred":   edit("[master:kube-control, worker:kube-control]", "[worker:kube-control, master]"),
		"new":             edit("2", "2, to: new"),
		"empty sections":  edit("2", "2, options: , to: []") + "machines:\n",
		"merge keys": "defaults: &one {num_units: 1, charm: coven-e2e}\nvariables: {worker: &w {charm: coven-worker}}\n" +
			edit("charm: coven-worker, num_units: 2", "num_units: 2, <<: [*w, *one]"),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, mustRead(t, text)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestOptionTextIsKept(t *testing.T) {
	for _, text := range []string{"1.10", "no", "true", "010", "1e3", "0x1f", "2024-01-02"} {
		b := mustRead(t, core, set("master: {options: {dns_domain: "+text+"}}"))
		if got := b.Spec.Cluster().DNSDomain; got != text {
			t.Errorf("%s became %s", text, got)
		}
	}
}

// An option's text reaches unit files, manifests and commands. It must either be
// refused with its line or arrive as it was written, with nothing expanded.
func TestOptionTextIsNotInterpreted(t *testing.T) {
	t.Setenv("NAME", "a")
	for _, option := range catalog.ForRole(catalog.Master).Options {
		for _, text := range []string{"$NAME", "${NAME}", "%h", "a\nb: c", "a'; b", "{{ a }}", "*a", "a #b"} {
			b, err := read(t, core, set(fmt.Sprintf("master: {options: {%s: %q}}", option.Name, text)))
			if err != nil {
				checkLines(t, strings.Split(err.Error(), "\n"), []string{"o1.yaml:2: option " + option.Name})
			} else if got := b.Spec.Applications["master"].Options[option.Name]; got != text {
				t.Errorf("%s: %q became %q", option.Name, text, got)
			}
		}
	}
}

func TestOverlays(t *testing.T) {
	base := edit("2", "2, options: {labels: a=b, register-with-taints: 'k:NoSchedule'}")
	for name, c := range map[string]struct{ overlay, machines, labels, taints string }{
		"empty":         {"# nothing\n", coreMachines, "a=b", "k:NoSchedule"},
		"option":        {set("worker: {options: {labels: c=d}}"), coreMachines, "c=d", "k:NoSchedule"},
		"option to nil": {set("worker: {options: {labels: }}"), coreMachines, "", "k:NoSchedule"},
		"no options":    {set("worker: {options: }"), coreMachines, "", ""},
		"scale":         {set("worker: {scale: 0}"), "master e2e", "a=b", "k:NoSchedule"},
		"removal":       {set("e2e:"), "master worker worker", "a=b", "k:NoSchedule"},
		"replacement":   {set("worker:") + "---\n" + set("worker: {charm: coven-worker, num_units: 1}") + "---\nrelations: [[worker, master]]", "master worker e2e", "", ""},
		"addition":      {set("gpu: {charm: coven-worker, num_units: 1}") + "relations: [[gpu, master]]", "master gpu worker worker e2e", "a=b", "k:NoSchedule"},
	} {
		t.Run(name, func(t *testing.T) {
			b := mustRead(t, base, c.overlay)
			options := b.Spec.Applications["worker"].Options
			if layout(b) != c.machines || options[catalog.OptLabels] != c.labels || options[catalog.OptTaints] != c.taints || len(b.Warnings) > 0 {
				t.Errorf("machines %q, options %q, warnings %q", layout(b), options, b.Warnings)
			}
		})
	}
}

func TestOverlayMendsBundle(t *testing.T) {
	mustRead(t,
		edit("1}", "1, to: [lxd:0], options: {pod-cidr: bad, colour: red}}")+"  - [db, master]\nsaas: {db: {url: a/b.c}}\nmachines: {0: }\n",
		set("master: {to: [], options: {pod-cidr: 10.2.0.0/16, colour: }}")+"saas: {db: }\nmachines: {}\n")
}

func TestPlacement(t *testing.T) {
	for _, c := range []struct{ overlay, want string }{
		{set("e2e: {to: [master/0]}"), "master+e2e worker worker"},
		{set("e2e: {to: [worker/1]}"), "master worker worker+e2e"},
		{set("master: {to: [e2e]}"), "master+e2e worker worker"},
		{set("e2e: {num_units: 2, to: [worker]}"), "master worker+e2e worker+e2e"},
		{set("e2e: {num_units: 3, to: [worker]}"), "master worker+e2e worker+e2e e2e"},
		{set("worker: {num_units: 3}", "e2e: {num_units: 2, to: [worker/1, worker]}"), "master worker worker+e2e worker+e2e"},
		{set("e2e: {num_units: 2, to: [new, worker/1]}"), "master worker e2e worker+e2e"},
		{set("e2e: {num_units: 2, to: [new, master/0]}"), "master+e2e worker worker e2e"},
		{set("master: {to: [7]}", "worker: {to: ['1', 0]}", "e2e: {to: [0]}") + "machines: {0: , '1': {}, 7: }", "master worker worker+e2e"},
	} {
		if got := layout(mustRead(t, core, c.overlay)); got != c.want {
			t.Errorf("%sgot %q, want %q", c.overlay, got, c.want)
		}
	}
}

func TestLargestBundle(t *testing.T) {
	b := mustRead(t, core, set("master: {options: {pod-cidr: 10.0.0.0/9}}", "worker: {num_units: 4998}"))
	if len(b.Machines) != 5000 {
		t.Errorf("%d machines", len(b.Machines))
	}
}

func TestIncludes(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "my bundle/bundle.yaml", edit("1}", "1, options: {pod-cidr: include-file://the value}}"))
	write(t, "my bundle/the value", byteOrderMark+"10.9.0.0/16\r\n")
	write(t, "site/o.yaml", set("master: {options: {dns_domain: include-base64://the value}}"))
	write(t, "site/the value", "i\xb7\x1d")
	b, err := Read("my bundle", "site/o.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if c := b.Spec.Cluster(); c.PodRanges.First().String() != "10.9.0.0/16" || c.DNSDomain != "abcd" {
		t.Errorf("got %+v", c)
	}

	for content, want := range map[string]string{
		"include-file://x":                  "names another file",
		"\xff\xff\xff":                      "neither UTF-8",
		strings.Repeat("x", maxFileBytes+1): "limit of 1 MiB",
	} {
		write(t, "my bundle/the value", content)
		_, err := Read("my bundle")
		checkLines(t, []string{fmt.Sprint(err)}, []string{"my " + want})
	}
}

func TestWarnings(t *testing.T) {
	for name, c := range map[string]struct{ files, want []string }{
		"services":   {[]string{edit("applications", "services")}, []string{"b.yaml:1: old name"}},
		"unrelated":  {[]string{edit("  - [master:kube-control, worker:kube-control]\n", "")}, []string{`b.yaml:3: add ["master:kube-control", "worker:kube-control"]`}},
		"repeated":   {[]string{core, "relations: [[worker, master]]"}, []string{"o1.yaml:1: already at b.yaml:6"}},
		"no count":   {[]string{edit(", num_units: 2", "")}, []string{"b.yaml:3: gets no units"}},
		"nil option": {[]string{edit("1}", "1, options: {register-with-taints: }}")}, []string{"b.yaml:2: keeps its default"}},
		"braces":     {[]string{core, set("e2e: {}", "ceph:")}, []string{"o1.yaml:2: changes nothing", `o1.yaml:3: no application "ceph" to remove`}},
		"same everywhere": {
			[]string{core, set("master: {channel: a}", "worker: {channel: a, trust: no}", "e2e: {channel: a, trust: no}"), set("e2e: {trust: no}")},
			[]string{"o1.yaml:2: coven command (also on lines 3, 4)", "o1.yaml:3: trust has no effect here (also on line 4)", "o2.yaml:2: trust has no"},
		},
		"packed for Juju": {
			[]string{core, "default-base: ubuntu@24.04\n" + set("master:", "  charm: ./coven-master_amd64.charm",
				"  resources: {payload: ./payload.tar.gz}", "  constraints: cores=2 mem=4G root-disk=16G")},
			[]string{"o1.yaml:1: default-base has no", "o1.yaml:5: --payload"},
		},
		"top": {
			[]string{core + "series: noble\ndefault-base: ubuntu@24.04\nname: demo\ndescription: silent\n"},
			[]string{"b.yaml:8: series has no effect", "b.yaml:9: default-base has no effect", "b.yaml:10: name has no effect"},
		},
		"application and machine": {
			[]string{core, set("master:", "  to: [0]", `  expose: "true"`, "  constraints: cores=2 mem=4G", `  bindings: {"": a, cni: b}`) +
				"machines:\n  0:\n    annotations: {x: 1}\n"},
			[]string{"o1.yaml:4: expose has no", "o1.yaml:6: bindings has no", "o1.yaml:9: annotations has no"},
		},
	} {
		t.Run(name, func(t *testing.T) { checkLines(t, mustRead(t, c.files...).Warnings, c.want) })
	}
}
