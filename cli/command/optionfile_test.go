package command

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func TestOptionsAreReadFromAFileAsWritten(t *testing.T) {
	for text, want := range map[string]string{
		"master: {ceph-pool: 1.10, labels: no}\nworker: {x: y}": "[ceph-pool=1.10 labels=no]",
		"master:\n  labels:\n":                         "[labels=node-role.kubernetes.io/control-plane=]",
		"master:\n  ceph-key: hunter2\n  labels: '@x'": "[ceph-key=hunter2 labels=@x]",
		"application: master\nsettings: {labels: {value: old=yes}, ceph-pool: {value: p}}": "[ceph-pool=p]",
		`{"master": {"labels": "a\/b=c"}}`:                                                 "[labels=a/b=c]",
		"labels: a=b":                                                                      "no options for master",
		"master: {lables: a}":                                                              `did you mean "labels"`,
		"master: {sysctl: {a: b}}":                                                         "put YAML in quotes",
		"master: {labels: a, labels: b}":                                                   "once",
		"master: hunter2":                                                                  "line 1",
		"hunter2":                                                                          "not a YAML mapping",
	} {
		app := spec.Application{Role: catalog.Master, Options: spec.Options{catalog.OptLabels: "old=yes"}}.WithDefaults()
		keys, err := applyOptionFile("master", app, "-", strings.NewReader(text))
		for i, key := range keys {
			keys[i] += "=" + app.Options[key]
		}
		if got := fmt.Sprint(keys, err); !strings.Contains(got, want) || strings.Contains(fmt.Sprint(err), "hunter") {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
