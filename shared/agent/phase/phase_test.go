package phase

import (
	"context"
	"strings"
	"testing"
)

func step(name string, err error) Phase {
	return Phase{Name: name, Run: func(context.Context, *Pass) error { return err }}
}

func names(phases []Phase) string {
	var all []string
	for _, p := range phases {
		all = append(all, p.Name)
	}
	return strings.Join(all, " ")
}

func tree() []Phase {
	return []Phase{
		{Name: "node", Phases: []Phase{step("files", nil), {Name: "run", Phases: []Phase{step("kubelet", nil)}}}},
		step("node-labels", nil),
	}
}

func TestFlatten(t *testing.T) {
	phases := tree()
	for range 2 {
		if got := names(Flatten(phases)); got != "node node/files node/run node/run/kubelet node-labels" {
			t.Errorf("got %s", got)
		}
	}
}

func TestSelect(t *testing.T) {
	for _, c := range []struct{ only, skip, want, fault string }{
		{want: "node/files node/run/kubelet node-labels"},
		{only: "node", want: "node/files node/run/kubelet"},
		{only: "node/run/kubelet", want: "node/run/kubelet"},
		{skip: "node", want: "node-labels"},
		{only: "node", skip: "node/run node-labels", want: "node/files"},
		{only: "node/files", skip: "node"},
		{only: "node/fils", fault: "node/files"},
		{skip: "node kubelet", fault: `there is no phase "kubelet"`},
	} {
		got, err := Select(tree(), c.only, strings.Fields(c.skip))
		if names(got) != c.want || (err != nil) != (c.fault != "") || err != nil && !strings.Contains(err.Error(), c.fault) {
			t.Errorf("%+v: got %s, %v", c, names(got), err)
		}
	}
}
