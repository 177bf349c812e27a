package bundle

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func aliasBomb() string {
	text := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 10; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
	}
	return text
}

// badBundles are faults in a bundle alone.
var badBundles = map[string][2]string{
	"empty":              {"# nothing\n", "b.yaml:1: is empty"},
	"not a map":          {"- a\n", "b.yaml:1: must be a map"},
	"no applications":    {"description: x\napplications:\n", "b.yaml:2: no applications"},
	"UTF-16, no mark":    {"a\x00:\x00", "b.yaml:1: save the file as UTF-8"},
	"mark in the middle": {core + "---\n" + byteOrderMark + "applications: {}\n", `b.yaml:9: \ufeff`},
	"Latin-1":            {core + "# caf\xe9\n", "b.yaml:8: save the file as UTF-8"},
	"tab":                {edit("  worker", "\tworker"), "b.yaml:3: not tabs"},
	"no-break space":     {"description:\u00a0pasted\n" + core, "b.yaml:1: no-break space"},
	"fence":              {"```yaml\n" + core + "```\n", "b.yaml:1: Markdown fences"},
	"indentation":        {edit("  e2e", " e2e"), "b.yaml:4: check the indentation"},
	"open brace":         {edit("2}", "2"), "b.yaml:3: close the bracket"},
	"open quote":         {edit("coven-worker", `"coven-worker`), "b.yaml:3: close the quote"},
	"unknown anchor":     {edit("2", "*two"), "b.yaml:3: define the anchor"},
	"second document":    {core + "---\na: b: c\nd: e\n", "b.yaml:9: not valid YAML"},
	"tag":                {edit("2", "2, options: {labels: !include x}"), "b.yaml:3: tag !include"},
	"duplicate":          {edit("relations", "  worker: {}\nrelations"), `b.yaml:5: "worker" is already set on line 3`},
	"top key":            {edit("applications", "aplications"), `b.yaml:1: did you mean "applications"?`},
	"key":                {edit("num_units: 1", "num-units: 1"), `b.yaml:2: did you mean "num_units"?`},
	"both spellings":     {core + "services: {}\n", "b.yaml:8: move its entries"},
	"charm":              {edit("coven-master", "ch:coven-mastr"), `b.yaml:2: did you mean "coven-master"?`},
	"foreign charm":      {edit("coven-worker", "postgresql"), "b.yaml:3: remove application worker, or choose from ceph-dev, coven-e2e, coven-master, coven-worker"},
	"no body":            {edit(" {charm: coven-e2e, num_units: 1}", ""), `b.yaml:4: "e2e" has no charm`},
	"endpoint":           {edit("e2e:kube-control", "e2e:kube-contrl"), `b.yaml:7: did you mean "kube-control"?`},
	"relation's app":     {edit("worker:kube", "wroker:kube"), `b.yaml:6: did you mean "worker"?`},
	"Kubernetes bundle":  {core + "bundle: kubernetes\n", "b.yaml:8: only to machines"},
	"saas":               {core + "  - [db, master]\nsaas:\n  db: {url: a/b.c}\n", "b.yaml:10: another model"},
	"large file":         {core + strings.Repeat("#", maxFileBytes), "b.yaml: limit of 1 MiB"},
	"alias bomb":         {aliasBomb() + core, "b.yaml:6: more than 200000 values"},
	"text bomb":          {"a: &a " + strings.Repeat("x", 500_000) + "\nb: [" + strings.Repeat("*a,", 9) + "]\n", "b.yaml:2: more than 4 MiB"},
	"alias loop":         {core + "a: &a [*a]\n", "b.yaml:8: nested more than"},
	"many documents":     {core + strings.Repeat("--- {}\n", maxDocuments), "b.yaml:107: more than 100 documents"},
}

// badOverlays are faults in an overlay of core.
var badOverlays = map[string][2]string{
	"application":       {set("wroker: {num_units: 3}"), `o1.yaml:2: did you mean "worker"?`},
	"removal":           {set("wroker:"), `o1.yaml:2: did you mean "worker"?`},
	"name":              {set("pool-2: {charm: coven-worker}"), "o1.yaml:2: name is not valid"},
	"option":            {set("master:", "  options:", "    pod_cidr: x"), `o1.yaml:4: did you mean "pod-cidr"?`},
	"nil option":        {set("worker: {options: {lables: }}"), `o1.yaml:2: did you mean "labels"?`},
	"other's option":    {set("worker: {options: {pod-cidr: x}}"), "o1.yaml:2: an application of coven-master"},
	"value":             {set("master:", "  options:", "    pod-cidr: 10.1.0.1/16"), "o1.yaml:4: write 10.1.0.0/16"},
	"list value":        {set("worker: {options: {labels: [a=b]}}"), "o1.yaml:2: must be a single value"},
	"overlap":           {set("master:", "  options:", "    pod-cidr: 10.0.0.0/8"), "o1.yaml:4: overlaps"},
	"include":           {set("worker: {options: {labels: include-file://none}}"), "o1.yaml:2: cannot include none"},
	"include a folder":  {set("worker: {annotations: {a: include-file://.}}"), "o1.yaml:2: not a regular file"},
	"no master":         {"\n" + set("master:"), "o1.yaml:2: no application runs the control plane"},
	"no master unit":    {set("master:", "  num_units: 0"), "o1.yaml:3: control plane needs one"},
	"two masters":       {set("other: {charm: coven-master, num_units: 1}"), "o1.yaml:2: master already runs"},
	"earlier master":    {set("a: {charm: coven-master, num_units: 1}"), "o1.yaml:2: already runs"},
	"word count":        {set("master: {num_units: two}", "e2e: {to: [master/1]}"), "o1.yaml:2: whole number"},
	"negative":          {set("worker: {num_units: -1}"), "o1.yaml:2: whole number"},
	"octal":             {set("worker: {num_units: 010}"), "o1.yaml:2: reads as 8"},
	"absurd":            {set("worker: {num_units: 99999999999999999999}"), "o1.yaml:2: at most 5000"},
	"sum":               {set("e2e: {num_units: 4998}"), "o1.yaml:2: has 5001 units"},
	"nodes":             {set("worker: {num_units: 256}"), "o1.yaml:2: 257 nodes and pod-cidr 10.1.0.0/16 has room for 256"},
	"narrow range":      {set("master: {options: {pod-cidr: 10.1.0.0/23}}"), "o1.yaml:2: room for 2"},
	"scale and count":   {set("worker:", "  num_units: 1", "  scale: 2"), "o1.yaml:4: keep num_units"},
	"boolean":           {set("worker: {expose: maybe}"), "o1.yaml:2: true or false"},
	"binding":           {set("worker: {bindings: {cin: a}}"), `o1.yaml:2: did you mean "cni"?`},
	"offers":            {set("master: {offers: {a: }}"), "o1.yaml:2: cannot offer"},
	"constraint":        {set("worker:", "  constraints: coers=2"), `o1.yaml:3: did you mean "cores"?`},
	"series":            {set("worker:", "  series: Noble!"), "o1.yaml:3: like noble"},
	"base":              {set("worker:", "  base: noble"), "o1.yaml:3: like ubuntu@24.04"},
	"default-base":      {"\ndefault-base: noble", "o1.yaml:2: like ubuntu@24.04"},
	"machine's base":    {set("e2e: {to: [0]}") + "machines:\n  0:\n    base: x\n", "o1.yaml:5: like ubuntu@24.04"},
	"machines as list":  {set("e2e: {to: [0]}") + "machines: [0]\n", "o1.yaml:3: must be a map"},
	"unused machine":    {"machines:\n  3:\n", "o1.yaml:2: or remove it"},
	"no machine":        {set("worker:", "  to:", "    - new", "    - 4"), "o1.yaml:5: no machine 4"},
	"lxd":               {set("e2e: {to: ['lxd:0']}") + "machines: {0: }", `o1.yaml:2: drop "lxd:"`},
	"kvm":               {set("e2e: {to: ['kvm:new']}"), `o1.yaml:2: drop "kvm:"`},
	"placement's form":  {set("e2e: {to: [zone=a]}"), "o1.yaml:2: not a placement"},
	"placement's app":   {set("e2e: {to: [mastr/0]}"), `o1.yaml:2: did you mean "master"?`},
	"placement's unit":  {set("e2e: {to: [worker/2]}"), "o1.yaml:2: no unit worker/2"},
	"long placement":    {set("e2e:", "  to: [new, new]"), "o1.yaml:3: shorten the list"},
	"two nodes":         {set("worker: {to: [master/0, new]}"), "o1.yaml:2: master/0 and worker/0 would share"},
	"repeated machine":  {set("e2e: {num_units: 2, to: [0]}") + "machines: {0: }", "o1.yaml:2: only one e2e unit"},
	"cycle":             {set("e2e: {to: [master]}", "master: {to: [e2e]}"), "o1.yaml:3: master/0 beside e2e/0 beside master/0"},
	"beside itself":     {set("e2e: {to: [e2e]}"), "o1.yaml:2: cycle"},
	"three ends":        {"relations:\n- [master, worker, e2e]", "o1.yaml:2: must be a pair"},
	"two requirers":     {"relations:\n- [worker, e2e]", "o1.yaml:2: neither provides"},
	"peer relation":     {"relations:\n- [master:cni, worker:cni]", "o1.yaml:2: by themselves"},
	"related to itself": {"relations:\n- [master, master]", "o1.yaml:2: same application"},
}

func checkFaults(t *testing.T, files []string, want ...string) {
	t.Helper()
	b, err := read(t, files...)
	if err == nil {
		t.Fatalf("accepted as %+v", b)
	}
	checkLines(t, strings.Split(err.Error(), "\n"), want)
}

func TestOneFaultGivesOneLine(t *testing.T) {
	for name, c := range badBundles {
		t.Run("bundle/"+name, func(t *testing.T) { checkFaults(t, []string{c[0]}, c[1]) })
	}
	for name, c := range badOverlays {
		t.Run("overlay/"+name, func(t *testing.T) { checkFaults(t, []string{core, c[0]}, c[1]) })
	}
}

func TestFaultsOfAllLayersComeTogether(t *testing.T) {
	checkFaults(t, []string{
		edit("1}", "1, options: {cni-backend: a, dns_domain: B}}") + "serie: noble\n---\n" + set("worker: {base: x}"),
		set("master: {options: {cni-backend: b}}", "e2e: {to: [9]}"),
		set("master: {num_units: 3}"),
	},
		`b.yaml:2: "B" is not a DNS name`,
		`b.yaml:8: did you mean "series"?`,
		"b.yaml:11: invalid base",
		`o1.yaml:2: "b" is not a backend`,
		"o1.yaml:3: no machine 9")
}

func TestFaultInAnchorIsReportedOnce(t *testing.T) {
	checkFaults(t, []string{core, "x: &x\n  chanel: stable\n" + set("worker: *x", "e2e: {<<: *x}")}, `o1.yaml:2: did you mean "channel"?`)
}

func TestMissingFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	_, err := Read("a.yaml", "b.yaml")
	checkLines(t, strings.Split(fmt.Sprint(err), "\n"), []string{"a.yaml: no such file", "b.yaml: no such file"})
}

func TestTooManyApplications(t *testing.T) {
	var pools []string
	for i := range maxApplications {
		pools = append(pools, fmt.Sprintf("pool%d: {charm: coven-worker, num_units: 0}", i))
	}
	checkFaults(t, []string{core, set(pools...)}, "o1.yaml:499: more than 500 applications")
}

func TestFloodOfFaultsIsCut(t *testing.T) {
	_, err := read(t, core+strings.Repeat("  - [x]\n", maxNotes+7))
	if got := fmt.Sprint(err); !strings.HasSuffix(got, "b.yaml:108: at least 7 more faults from here on") {
		t.Errorf("got %s", got)
	}
}

func FuzzRead(f *testing.F) {
	const small = 2000
	f.Add(core, set("e2e: {to: [0]}", "worker: {to: [0, new]}")+"machines: {0: {constraints: mem=1G}}")
	for _, c := range badBundles {
		if len(c[0]) < small {
			f.Add(c[0], "")
		}
	}
	for _, c := range badOverlays {
		f.Add(core, c[0])
	}
	for _, c := range badMigrations {
		f.Add(charmedBundle, c[0])
	}
	located := regexp.MustCompile(`^(b|o1)\.yaml:[1-9]\d*: `)
	f.Fuzz(func(t *testing.T, bundle, overlay string) {
		if len(bundle)+len(overlay) > maxFileBytes || strings.Contains(bundle+overlay, "include-") {
			// Made-up paths would reach files outside the test's folder.
			return
		}
		b, err := read(t, bundle, overlay)
		var lines []string
		if err != nil {
			lines = strings.Split(err.Error(), "\n")
		} else if lines = b.Warnings; b.Spec.Validate() != nil || b.Machines[0].Units[0] != b.Spec.MasterApp() {
			t.Errorf("accepted %+v", b)
		}
		for _, line := range lines {
			if !located.MatchString(line) || strings.Contains(line, "parser crashed") {
				t.Errorf("bad line %q", line)
			}
		}
	})
}
