package command

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func TestEditOptions(t *testing.T) {
	for _, c := range []struct{ words, reset, want string }{
		{"labels=a=b", "", "labels:a=b "},
		{"", "labels", "labels:node-role"},
		{"ceph-key=@-", "", "ceph-key:from stdin "},
		{"ceph-key=hunter2", "", "write ceph-key=@FILE"},
		{"lables=a=b", "", `did you mean "labels"`},
		{"labels=a=b ceph-pool", "", "ceph-pool has no value"},
		{"labels=a=b", "labels", "both set and reset"},
		{"labels=@/absent", "", "no such file"},
	} {
		app := spec.Application{Role: catalog.Master, Options: spec.Options{catalog.OptLabels: "old=yes"}}.Complete()
		var got string
		if err := editOptions(app, strings.Fields(c.words), strings.Fields(c.reset), strings.NewReader("from stdin\r\n")); err != nil {
			got = err.Error()
		} else {
			got = fmt.Sprint(app.Options)
		}
		if !strings.Contains(got, c.want) || strings.Contains(got, "hunter2") {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
